/* The short report. */
#include <stdio.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "views/groups.h"
#include "views/hot_spots.h"
#include "views/outline.h"
#include "views/verdict_text.h"
#include "views/views.h"
#include "views/wait_notes.h"

#define MIN_COLUMNS 80
#define MIN_ROWS 20
#define MAX_ROWS 48
#define MAX_GROUPS (MAX_ROWS / 2)
#define MIN_BODY_ROWS 9
#define MIN_SHARED_ROWS 6
#define MIN_VERDICT_ROWS 7
#define MAX_IDLE_ROWS 6
/* The title, the column heads, two blank lines, and the prompt. */
#define FRAME_ROWS 5
#define NAME_COLUMNS 27
#define TIME_COLUMNS 9
#define BAR_COLUMNS 14
#define INDENT_COLUMNS 7
#define STATE_COLUMNS 9
#define IDLE_HEAD "idle:    "
#define IDLE_NAME_COLUMNS 24
#define SINCE_BEFORE " (since before the recording)"

struct summary {
	struct buffer *out;
	const struct profile *profile;
	const struct account *account;
	struct verdict verdict;
	const struct profile_event *event; /* NULL unless it is an event profile */
	const struct text_style *style;
	struct groups groups;
	uint64_t total;
	struct gist gist;
	size_t active; /* groups, which come before the idle ones */
	size_t shown;  /* of those */
	size_t idle_shown;
	struct outline outlines[MAX_GROUPS + MAX_IDLE_ROWS]; /* by rank: of all that are shown */
};

static void summary_deinit(struct summary *summary)
{
	groups_deinit(&summary->groups);
	gist_deinit(&summary->gist);
	verdict_deinit(&summary->verdict);
	for (size_t i = 0; i < ARRAY_LENGTH(summary->outlines); i++)
		outline_deinit(&summary->outlines[i]);
}
DEFINE_AUTO_VALUE(struct summary, summary_deinit)

static double share(uint64_t part, uint64_t whole)
{
	return whole ? (double)part / (double)whole : 0;
}

static void append_amount(struct buffer *out, const struct profile_event *event, uint64_t amount)
{
	if (event && !event->is_time)
		text_append_count(out, amount);
	else
		text_append_duration(out, amount);
}

static const struct group *group_at(const struct summary *summary, size_t rank)
{
	return &summary->groups.list
			.items[rank < summary->shown ? rank : summary->active + rank - summary->shown];
}

static int build_outlines(struct summary *summary, const struct account *account)
{
	AUTO(wait_notes_deinit) struct wait_notes notes = { 0 };
	AUTO(account_weights_deinit) struct account_weights weights = { 0 };
	AUTO(free) uint32_t *rank_of_thread = calloc(account->thread_count + 1, sizeof(uint32_t));

	if (!rank_of_thread)
		return -ENOMEM;
	for (size_t thread = 0; thread < account->thread_count; thread++) {
		rank_of_thread[thread] = PROFILE_NONE;
		for (uint32_t rank = 0; rank < summary->shown + summary->idle_shown; rank++)
			if (group_at(summary, rank)->id == summary->groups.of_thread[thread])
				rank_of_thread[thread] = rank;
	}
	if (account_weigh(account, rank_of_thread, &weights) < 0 ||
	    wait_notes_build(&notes, &summary->verdict, rank_of_thread) < 0)
		return -ENOMEM;

	VECTOR_FOREACH(weight, &weights) {
		uint64_t since_before_ns = 0;

		if (gist_of_stack(&summary->gist, weight->stack, weight->state) < 0 ||
		    wait_notes_apply(&notes, weight, &summary->gist, &since_before_ns) < 0 ||
		    outline_add(&summary->outlines[weight->group], &summary->gist, weight->state,
				weight->amount, since_before_ns) < 0)
			return -ENOMEM;
	}
	for (size_t i = 0; i < summary->idle_shown; i++)
		if (outline_choose(&summary->outlines[summary->shown + i], 1) < 0)
			return -ENOMEM;
	return 0;
}

/* Every group gets a line. The rest go one by one to whichever has the most busy time for each line so far.
 */
static int share_out_rows(struct summary *summary, size_t rows)
{
	size_t granted[MAX_GROUPS] = { 0 };

	for (size_t i = 0; i < summary->shown; i++)
		if (outline_choose(&summary->outlines[i], SIZE_MAX) < 0)
			return -ENOMEM;

	for (; rows > 0; rows--) {
		size_t best = SIZE_MAX;
		uint64_t best_claim = 0;

		for (size_t i = 0; i < summary->shown; i++) {
			const struct group *group = &summary->groups.list.items[i];
			uint64_t worth =
				group_busy(group) / 2 +
				(summary->event ? summary->total : summary->profile->elapsed_ns) / 10 +
				MAX_ROWS;
			uint64_t claim = granted[i] ? worth / granted[i] : UINT64_MAX;

			if (granted[i] < summary->outlines[i].lines.count && claim > best_claim) {
				best = i;
				best_claim = claim;
			}
		}
		if (best != SIZE_MAX)
			granted[best]++;
	}

	for (size_t i = 0; i < summary->shown; i++)
		if (outline_choose(&summary->outlines[i], granted[i]) < 0)
			return -ENOMEM;
	return 0;
}

static size_t screen_rows(const struct text_style *style)
{
	return min_u64(max_u64(style->rows, MIN_ROWS), MAX_ROWS);
}

static int lay_out(struct summary *summary, const struct account *account, size_t footer_rows,
		   size_t verdict_rows)
{
	size_t screen = screen_rows(summary->style);
	size_t rows = max_u64(saturating_sub(screen, FRAME_ROWS + footer_rows), MIN_BODY_ROWS);
	size_t idle_rows =
		min_u64(summary->groups.idle_count,
			min_u64(max_u64(saturating_sub(rows, verdict_rows) / 3, 2), MAX_IDLE_ROWS));
	size_t count = summary->groups.list.count - summary->groups.idle_count;
	size_t rows_each = summary->profile->has_stacks ? 2 : 1;

	rows = max_u64(saturating_sub(rows, verdict_rows + idle_rows), MIN_SHARED_ROWS);
	summary->active = count;
	summary->idle_shown = idle_rows - (idle_rows < summary->groups.idle_count);
	summary->shown = min_u64(
		count * rows_each <= rows ? count : --rows / (verdict_rows ? rows_each : 2 * rows_each - 1),
		MAX_GROUPS);
	VECTOR_FOREACH(group, &summary->groups.list)
		summary->total = saturating_add(summary->total, group->total);

	int r = build_outlines(summary, account);
	return r < 0 ? r : share_out_rows(summary, rows - summary->shown);
}

/* The only program, or else the one that the target names. NULL if there is neither. */
static const struct profile_process *leading_process(const struct summary *summary)
{
	const char *target = text_member(summary->profile->header, "target");

	if (summary->shown > 0 && !summary->groups.several_programs)
		return profile_process_of(summary->profile, summary->groups.list.items[0].thread);
	VECTOR_FOREACH(process, &summary->profile->processes) {
		char words[sizeof("pid -2147483648")];

		snprintf(words, sizeof(words), "pid %d", process->pid);
		if (strcmp(words, target) == 0)
			return process;
	}
	return NULL;
}

static void append_title(const struct summary *summary)
{
	const struct profile_process *process = leading_process(summary);
	const struct profile *profile = summary->profile;
	struct buffer *out = summary->out;
	size_t threads = 0;

	text_set_color(out, summary->style, TEXT_BOLD);
	if (summary->event)
		text_append_fitted(out, profile_text(profile, summary->event->name), 2 * NAME_COLUMNS);
	else
		buffer_append_text(out, profile->kind == PROFILE_CPU ? "CPU time" : "Wall time");
	buffer_append_text(out, " of ");
	if (process) {
		text_append_fitted(out, profile_text(profile, process->name), NAME_COLUMNS);
		buffer_append_text(out, ", ");
	}
	text_append_fitted(out, text_member(profile->header, "target"), NAME_COLUMNS);
	text_set_color(out, summary->style, TEXT_PLAIN);
	buffer_append_text(out, ": ");
	text_append_duration(out, summary->account->duration_ns);
	if (summary->event) {
		buffer_append_text(out, ", ");
		append_amount(out, summary->event, summary->total);
		buffer_append_text(out, " in all");
	} else {
		buffer_printf(out, " at %.5g Hz", share(NS_PER_SECOND, profile->period_ns));
	}
	for (size_t i = 0; i < profile->threads.count; i++)
		threads += !summary->account->threads[i].left_out;
	buffer_printf(out, ", %zu thread%s%s\n\n", threads, threads == 1 ? "" : "s",
		      filter_narrows(&summary->account->filter) ? ", filtered" : "");
}

static void append_heads(const struct summary *summary)
{
	struct buffer *out = summary->out;

	text_set_color(out, summary->style, TEXT_DIM);
	buffer_printf(out, "%-*s%*s  %*s", NAME_COLUMNS, "threads", TIME_COLUMNS,
		      summary->event && !summary->event->is_time ? "count" : "time", BAR_COLUMNS, "");
	if (summary->profile->kind != PROFILE_WALL)
		buffer_printf(out, "%*s", STATE_COLUMNS, "of all");
	for (enum profile_state state = 0;
	     state < PROFILE_LIVE_STATES && summary->profile->kind == PROFILE_WALL; state++) {
		text_set_color(out, summary->style, TEXT_PLAIN);
		text_set_color(out, summary->style, view_state_color(state));
		buffer_printf(out, "%*s", STATE_COLUMNS, profile_state_name(state));
	}
	text_set_color(out, summary->style, TEXT_PLAIN);
	buffer_append_text(out, "\n");
}

static void append_percent(struct buffer *out, uint64_t part, uint64_t whole, int columns)
{
	double percent = 100 * share(part, whole);

	if (part == 0 || percent < 0.5)
		buffer_printf(out, "%*s", columns, part ? "<1%" : "-");
	else
		buffer_printf(out, "%*.0f%%", columns - 1, percent);
}

static void append_bar(const struct summary *summary, const struct group *group, uint64_t whole)
{
	static const char *const cells[2][PROFILE_LIVE_STATES] = { { "#", "+", "." }, { "█", "▒", "░" } };
	double filled = 0;
	int column = 0;

	for (enum profile_state state = 0; state < PROFILE_LIVE_STATES; state++) {
		filled += share(group->amounts[state], whole) * BAR_COLUMNS;
		text_set_color(summary->out, summary->style, view_state_color(state));
		for (; column + 0.5 < filled && column < BAR_COLUMNS; column++)
			buffer_append_text(summary->out, cells[summary->style->unicode][state]);
	}
	text_set_color(summary->out, summary->style, TEXT_PLAIN);
	buffer_printf(summary->out, "%*s", BAR_COLUMNS - column, "");
}

static void append_row(const struct summary *summary, const struct group *group, const char *name)
{
	AUTO(buffer_deinit) struct buffer count = { 0 };
	AUTO(buffer_deinit) struct buffer time = { 0 };
	struct buffer *out = summary->out;
	bool wall = summary->profile->kind == PROFILE_WALL;
	uint64_t whole = wall ? group->total : summary->total;

	if (group->thread_count > 1)
		buffer_printf(&count, " %s%zu", summary->style->unicode ? "×" : "x", group->thread_count);
	const char *count_text = buffer_text(&count) ?: "";
	append_amount(&time, summary->event, group->total);

	text_set_color(out, summary->style, TEXT_BOLD);
	size_t used = text_append_fitted(out, name, NAME_COLUMNS - text_columns(count_text));
	text_set_color(out, summary->style, TEXT_PLAIN);
	text_append_padded(out, count_text, NAME_COLUMNS - used);
	buffer_printf(out, "%*s  ", TIME_COLUMNS, buffer_text(&time) ?: "");
	append_bar(summary, group, whole);
	for (size_t state = 0; state < (wall ? PROFILE_LIVE_STATES : 1); state++)
		append_percent(out, group->amounts[state], whole, STATE_COLUMNS);
	buffer_append_text(out, "\n");
}

static void append_calls(const struct summary *summary, const struct outline *outline,
			 const struct outline_line *line, size_t columns)
{
	bool since_before = outline->nodes.items[line->node].marked >= line->amount - line->amount / 10;

	outline_append_calls(summary->out, outline, line, &summary->gist, summary->style,
			     columns - (since_before ? strlen(SINCE_BEFORE) : 0));
	buffer_append_text(summary->out, since_before ? SINCE_BEFORE "\n" : "\n");
}

static void append_group(const struct summary *summary, size_t rank)
{
	AUTO(buffer_deinit) struct buffer name = { 0 };
	const struct group *group = &summary->groups.list.items[rank];
	const struct outline *outline = &summary->outlines[rank];
	struct buffer *out = summary->out;
	bool wall = summary->profile->kind == PROFILE_WALL;
	size_t columns =
		max_u64(summary->style->columns, MIN_COLUMNS) - INDENT_COLUMNS - (wall ? STATE_COLUMNS : 0);

	groups_append_name(&name, &summary->groups, group, summary->profile);
	append_row(summary, group, buffer_text(&name) ?: "");

	VECTOR_FOREACH(line, &outline->lines) {
		append_percent(out, line->amount, group->total, INDENT_COLUMNS - 1);
		text_set_color(out, summary->style, view_state_color(line->state));
		buffer_printf(out, " %-*s", wall ? STATE_COLUMNS : 0,
			      wall ? profile_state_name(line->state) : "");
		text_set_color(out, summary->style, TEXT_PLAIN);
		append_calls(summary, outline, line, columns);
	}
}

static void append_others(const struct summary *summary)
{
	struct group others = { 0 };

	for (size_t i = summary->shown; i < summary->active; i++) {
		const struct group *group = &summary->groups.list.items[i];

		others.thread_count += group->thread_count;
		others.total = saturating_add(others.total, group->total);
		for (size_t state = 0; state < PROFILE_LIVE_STATES; state++)
			others.amounts[state] = saturating_add(others.amounts[state], group->amounts[state]);
	}
	if (others.thread_count > 0)
		append_row(summary, &others, "(all others)");
}

static void append_idle(const struct summary *summary)
{
	const char *times = summary->style->unicode ? "×" : "x";
	struct buffer *out = summary->out;
	size_t others = 0;

	for (size_t i = 0; i < summary->groups.idle_count; i++) {
		AUTO(buffer_deinit) struct buffer name = { 0 };
		const struct group *group = group_at(summary, summary->shown + i);
		char count[sizeof(" ×18446744073709551615")] = "";

		if (i >= summary->idle_shown) {
			others += group->thread_count;
			continue;
		}
		if (group->thread_count > 1)
			snprintf(count, sizeof(count), " %s%zu", times, group->thread_count);
		groups_append_name(&name, &summary->groups, group, summary->profile);
		buffer_append_text(out, IDLE_HEAD);
		size_t used = text_append_fitted(out, buffer_text(&name) ?: "",
						 IDLE_NAME_COLUMNS - text_columns(count) - 1);
		text_append_padded(out, count, IDLE_NAME_COLUMNS - used);

		const struct outline *outline = &summary->outlines[summary->shown + i];
		if (outline->lines.count > 0)
			outline_append_calls(out, outline, outline->lines.items, &summary->gist,
					     summary->style,
					     max_u64(summary->style->columns, MIN_COLUMNS) -
						     strlen(IDLE_HEAD) - IDLE_NAME_COLUMNS);
		buffer_append_text(out, "\n");
	}
	if (others > 0)
		buffer_printf(out, IDLE_HEAD "%zu more threads\n", others);
}

static void append_events(struct buffer *out, const struct profile *profile)
{
	if (profile->events.count < 2)
		return;

	VECTOR_FOREACH(event, &profile->events) {
		buffer_append_text(out, event == profile->events.items ? "events:  " : ", ");
		append_amount(out, event, event->weight);
		buffer_append_text(out, " ");
		text_append_fitted(out, profile_text(profile, event->name), 2 * NAME_COLUMNS);
	}
	buffer_append_text(out, " (report -e NAME shows another)\n");
}

static size_t count_rows(const struct buffer *text, size_t columns)
{
	size_t rows = 0;
	size_t column = 0;

	for (size_t i = 0; i < text->size; i++)
		if (text->data[i] == '\n' || ++column > columns) {
			rows++;
			column = 0;
		}
	return rows;
}

static int judge(struct summary *summary, struct buffer *text)
{
	const struct verdict_page page = { summary->profile,  summary->account,
					   &summary->verdict, &summary->groups,
					   summary->style,    max_u64(summary->style->columns, MIN_COLUMNS) };

	if (groups_build(&summary->groups, summary->profile, summary->account) < 0 ||
	    verdict_build(&summary->verdict, summary->profile, summary->account) < 0 ||
	    groups_set_idle_apart(&summary->groups, summary->account, &summary->verdict) < 0)
		return -ENOMEM;
	verdict_append_text(text, &page, max_u64(screen_rows(summary->style) / 3, MIN_VERDICT_ROWS));
	buffer_append_text(text, text->size ? "\n" : "");
	return text->failed ? -ENOMEM : 0;
}

void view_summary(struct buffer *out, const struct profile *profile, const struct account *account,
		  const struct text_style *style)
{
	AUTO(summary_deinit)
	struct summary summary = {
		.out = out, .profile = profile, .account = account, .style = style, .gist.profile = profile
	};
	AUTO(buffer_deinit) struct buffer footer = { 0 };
	AUTO(buffer_deinit) struct buffer verdict = { 0 };

	/* SPE's own tables are sums over all threads, so a part of them is shown as any event is. */
	if (profile->spe && !filter_narrows(&account->filter)) {
		view_spe_summary(out, profile, style);
		return;
	}
	summary.event = profile_weighs_counts(profile) ? &profile->events.items[account->filter.event] : NULL;
	hot_spots_append(&footer, profile, account, max_u64(style->columns, MIN_COLUMNS));
	append_events(&footer, profile);
	view_quality(&footer, profile->quality, profile->elapsed_ns, style);
	if (footer.failed || judge(&summary, &verdict) < 0 ||
	    lay_out(&summary, account, count_rows(&footer, style->columns), count_rows(&verdict, SIZE_MAX)) <
		    0) {
		out->failed = true;
		return;
	}

	append_title(&summary);
	buffer_append(out, verdict.data, verdict.size);
	if (summary.shown > 0)
		append_heads(&summary);
	else if (filter_narrows(&account->filter))
		buffer_append_text(out, "Nothing matches the filters.\n");
	else if (profile->warning[0])
		buffer_append_text(out, "The part of the file that can be read holds no sample.\n");
	else
		buffer_append_text(out, summary.event ? "The event was never sampled. If it is rare, or the "
							"run short, record each one: -c 1.\n"
					: profile->kind == PROFILE_CPU ? "No thread ran.\n"
								       : "No thread was seen.\n");
	for (size_t rank = 0; rank < summary.shown; rank++)
		append_group(&summary, rank);
	append_others(&summary);
	buffer_append_text(out, "\n");
	append_idle(&summary);
	buffer_append(out, footer.data, footer.size);
}
