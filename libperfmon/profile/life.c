#include "profile/life.h"

#include "base/arithmetic.h"

struct life {
	const struct profile_times *first;
	const struct profile_times *last;
	const struct profile_span *last_span;
	const struct profile_span *last_live_span;
	uint64_t absent_ns; /* between leaving the profile and coming back */
	uint64_t sampled_ns;
	uint64_t span_ns[PROFILE_LIVE_STATES];
};

static int compare_spans(const void *left, const void *right)
{
	const struct profile_span *a = left;
	const struct profile_span *b = right;

	return a->start_ns != b->start_ns ? compare_u64(a->start_ns, b->start_ns)
					  : compare_u64(a->arrival, b->arrival);
}

/* Returns false if some thread's spans are out of order. */
static bool measure_in_order(const struct profile *profile, uint64_t *next_start_ns, uint64_t *lengths_ns)
{
	for (size_t i = 0; i < profile->threads.count; i++)
		next_start_ns[i] = UINT64_MAX;

	for (size_t i = profile->spans.count; i-- > 0;) {
		const struct profile_span *span = &profile->spans.items[i];
		uint64_t next_ns = next_start_ns[span->thread];

		if (next_ns < span->start_ns)
			return false;
		lengths_ns[i] =
			saturating_sub(next_ns == UINT64_MAX ? profile->elapsed_ns : next_ns, span->start_ns);
		next_start_ns[span->thread] = span->start_ns;
	}
	return true;
}

int life_measure_spans(struct profile *profile, uint64_t **ret_lengths_ns)
{
	AUTO(free) uint64_t *next_start_ns = calloc(profile->threads.count + 1, sizeof(uint64_t));
	AUTO(free) uint64_t *lengths_ns = calloc(profile->spans.count + 1, sizeof(uint64_t));
	if (!next_start_ns || !lengths_ns)
		return -ENOMEM;

	if (!measure_in_order(profile, next_start_ns, lengths_ns)) {
		VECTOR_SORT(&profile->spans, compare_spans);
		measure_in_order(profile, next_start_ns, lengths_ns);
	}
	*ret_lengths_ns = MOVE(lengths_ns);
	return 0;
}

static void gather(const struct profile *profile, const uint64_t *span_lengths_ns, struct life *lives)
{
	VECTOR_FOREACH(times, &profile->times) {
		struct life *life = &lives[times->thread];

		if (!life->first || times->time_ns < life->first->time_ns)
			life->first = times;
		if (!life->last || times->time_ns >= life->last->time_ns)
			life->last = times;
	}
	VECTOR_FOREACH(sample, &profile->samples)
		if (!profile_weighs_counts(profile))
			lives[sample->thread].sampled_ns =
				saturating_add(lives[sample->thread].sampled_ns, sample->weight);

	for (size_t i = 0; i < profile->spans.count; i++) {
		const struct profile_span *span = &profile->spans.items[i];
		struct life *life = &lives[span->thread];

		if (life->last_span && life->last_span->state == PROFILE_ENDED)
			life->absent_ns += span->start_ns - life->last_span->start_ns;
		life->last_span = span;
		if (span->state == PROFILE_ENDED)
			continue;
		life->last_live_span = span;
		life->span_ns[span->state] += span_lengths_ns[i];
	}
}

static void split_by_sums(const struct profile *profile, const struct life *life, uint64_t *ns)
{
	bool ended = life->last_span && life->last_span->state == PROFILE_ENDED;
	uint64_t end_ns =
		max_u64(ended ? life->last_span->start_ns : profile->elapsed_ns, life->last->time_ns);
	uint64_t whole_ns = saturating_sub(end_ns - life->first->time_ns, life->absent_ns);

	ns[PROFILE_RUNNING] = saturating_sub(life->last->running_ns, life->first->running_ns);
	ns[PROFILE_RUNNABLE] = saturating_sub(life->last->runnable_ns, life->first->runnable_ns);
	if (life->last_live_span)
		ns[life->last_live_span->state] += end_ns - life->last->time_ns;

	ns[PROFILE_RUNNING] = min_u64(ns[PROFILE_RUNNING], whole_ns);
	ns[PROFILE_RUNNABLE] = min_u64(ns[PROFILE_RUNNABLE], whole_ns - ns[PROFILE_RUNNING]);
	ns[PROFILE_BLOCKED] = whole_ns - ns[PROFILE_RUNNING] - ns[PROFILE_RUNNABLE];
}

static void split_by_samples(const struct life *life, uint64_t *ns)
{
	ns[PROFILE_RUNNING] = life->sampled_ns ? life->sampled_ns : life->span_ns[PROFILE_RUNNING];
	ns[PROFILE_RUNNABLE] = life->span_ns[PROFILE_RUNNABLE];
	ns[PROFILE_BLOCKED] = life->span_ns[PROFILE_BLOCKED];
}

int life_split(const struct profile *profile, const uint64_t *span_lengths_ns, struct account_thread *threads)
{
	AUTO(free) struct life *lives = calloc(profile->threads.count + 1, sizeof(*lives));
	if (!lives)
		return -ENOMEM;

	gather(profile, span_lengths_ns, lives);
	for (size_t i = 0; i < profile->threads.count; i++) {
		uint64_t *ns = threads[i].ns;

		if (lives[i].first && lives[i].last)
			split_by_sums(profile, &lives[i], ns);
		else
			split_by_samples(&lives[i], ns);
	}
	return 0;
}
