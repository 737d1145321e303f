#include "session/feed.h"

#include <string.h>

#include "base/clock.h"
#include "ring/slots.h"
#include "session/targets.h"

/* A CPU profile needs passes only for the kernel's account of each thread's time. */
#define CPU_PROFILE_PASS_PERIOD_NS NS_PER_SECOND
/* Without BPF they also give its samples their names and their owners. */
#define PLAIN_CPU_PROFILE_PASS_PERIOD_NS (20 * NS_PER_MS)

static struct perf_event_attr cpu_clock(uint64_t period_ns)
{
	return (struct perf_event_attr){ .type = PERF_TYPE_SOFTWARE,
					 .config = PERF_COUNT_SW_CPU_CLOCK,
					 .sample_period = period_ns,
					 .exclude_idle = 1 };
}

static uint64_t pass_period_ns(const struct feed *feed, uint64_t period_ns)
{
	const struct session_settings *settings = feed->settings;

	if (settings->kind == OUTPUT_STACKS)
		return 0;
	if (settings->kind != OUTPUT_CPU || settings->suspend)
		return period_ns;
	return feed->plain ? PLAIN_CPU_PROFILE_PASS_PERIOD_NS : CPU_PROFILE_PASS_PERIOD_NS;
}

static struct sample_contents pass_contents(const struct session_settings *settings)
{
	return settings->kind == OUTPUT_CPU ? (struct sample_contents){ 0 } : settings->contents;
}

/* A stopped thread shows its stack even if it was running. */
static bool needs_clock(const struct session_settings *settings)
{
	return settings->kind != OUTPUT_STACKS || !settings->suspend;
}

static int refuse_clock(int r, struct error *error)
{
	return error_set(error, r, ERROR_FAILED, "end other sessions, or raise the daemon's RLIMIT_NOFILE",
			 "the daemon cannot open a sampling clock on each CPU: %s", strerror(-r));
}

static int add_kernel_targets(const struct feed *feed)
{
	const struct programs *programs = feed->engine->programs;
	const struct target *target = &feed->settings->target;
	const enum target_key_kind kind =
		target->kind == TARGET_THREADS ? TARGET_KEY_THREAD : TARGET_KEY_PROCESS;
	const uint64_t bit = slot_bit(feed->slot);

	control_set(&programs->control->everything, bit, target->kind == TARGET_ALL);
	if (target->kind == TARGET_USER)
		return programs_add_target(programs, TARGET_KEY_USER, target->uid, bit);
	if (target->kind == TARGET_CGROUP)
		return programs_add_target(programs, TARGET_KEY_CGROUP, target->cgroup->id, bit);

	VECTOR_FOREACH(task, &target->tasks) {
		int r = target_task_is_alive(task) ? programs_add_target(programs, kind, task->tid, bit) : 0;
		if (r < 0)
			return r;
	}
	return 0;
}

static int open_with_bpf(struct feed *feed, struct error *error)
{
	const struct session_settings *settings = feed->settings;
	const struct sample_contents in_passes = pass_contents(settings);
	const struct perf_event_attr clock = cpu_clock(settings->period_ns);
	struct control *control = feed->engine->programs->control;
	const uint64_t bit = slot_bit(feed->slot);

	int r = add_kernel_targets(feed);
	if (r < 0)
		return error_set(error, r, ERROR_LIMIT_EXCEEDED, "end other sessions, or name fewer targets",
				 "sessions already follow %d processes and threads by id",
				 MAX_TARGET_ENTRIES);

	r = needs_clock(settings) ? triggers_subscribe(feed->engine->triggers, feed->slot, &clock) : 0;
	if (r < 0)
		return refuse_clock(r, error);

	feed->untracked_children = control->untracked_children;
	control_set(&control->sample_kernel_stack, bit, settings->contents.kernel_stack);
	control_set(&control->sample_user_stack, bit, settings->contents.user_stack);
	control_set(&control->pass_kernel_stack, bit, in_passes.kernel_stack);
	control_set(&control->pass_user_stack, bit, in_passes.user_stack);
	control_set(&control->active, bit, true);
	return 0;
}

static int open_without_bpf(struct feed *feed, struct error *error)
{
	const struct session_settings *settings = feed->settings;
	struct engine *engine = feed->engine;
	const struct plain_config config = { .slot = feed->slot,
					     .target = &settings->target,
					     .contents = settings->contents,
					     .event = cpu_clock(settings->period_ns),
					     .drain = engine->drain,
					     .ledger = engine->ledger };

	ledger_note(engine->ledger, slot_bit(feed->slot), "BPF, so sampling is slower and sees less: %s; %s",
		    engine->no_bpf.cause, engine->no_bpf.remedy);
	int r = needs_clock(settings) ? plain_sampler_new(&config, &feed->plain) : 0;
	if (r < 0 && settings->kind == OUTPUT_CPU)
		return error_set(
			error, r, ERROR_UNSUPPORTED,
			"run perfmond as root, lower kernel.perf_event_paranoid to 2, or record wall time",
			"a CPU profile needs perf events, which the kernel refuses: %s", strerror(-r));

	/* What the router knows from other sessions may not have been followed for this one's targets. */
	return router_distrust(engine->router);
}

static int open_passes(struct feed *feed)
{
	const struct session_settings *settings = feed->settings;
	struct engine *engine = feed->engine;
	const struct procfs_config config = { .slot = feed->slot,
					      .target = &settings->target,
					      .viewer = settings->viewer,
					      .contents = pass_contents(settings),
					      .suspend = settings->suspend,
					      .hooks_attached = engine->programs != NULL,
					      .inbox = engine->inbox,
					      .ledger = engine->ledger };

	if (engine->pet && !settings->suspend) {
		feed->pet = engine->pet;
		return 0;
	}
	/* These passes are slow, so each session has a thread of its own. */
	return procfs_sampler_new(&config, &feed->procfs)
		       ?: pet_new(procfs_sampler_taker(feed->procfs), engine->inbox, engine->bell_fd,
				  &feed->pet);
}

int feed_open(struct feed *feed, struct engine *engine, const struct session_settings *settings,
	      uint32_t slot, uint64_t *ret_ticket, struct error *error)
{
	*feed = (struct feed){ .engine = engine, .settings = settings, .slot = slot };

	int r = open_passes(feed);
	if (r == 0)
		r = engine->programs ? open_with_bpf(feed, error) : open_without_bpf(feed, error);
	if (r < 0) {
		feed_close(feed);
		return r;
	}
	*ret_ticket = pet_subscribe(feed->pet, slot, pass_period_ns(feed, settings->period_ns));
	return 0;
}

void feed_close(struct feed *feed)
{
	const struct engine *engine = feed->engine;
	if (!engine)
		return;

	if (engine->programs) {
		control_set(&engine->programs->control->active, slot_bit(feed->slot), false);
		triggers_unsubscribe(engine->triggers, feed->slot);
		programs_remove_targets(engine->programs, slot_bit(feed->slot));
	}
	if (feed->plain)
		plain_sampler_free(feed->plain);
	if (feed->procfs) {
		pet_free(feed->pet);
		procfs_sampler_free(feed->procfs);
	}
	*feed = (struct feed){ 0 };
}

int feed_set_period(struct feed *feed, uint64_t period_ns, struct error *error)
{
	const struct perf_event_attr clock = cpu_clock(period_ns);

	int r = feed->engine->programs ? triggers_subscribe(feed->engine->triggers, feed->slot, &clock) : 0;
	if (r < 0)
		return refuse_clock(r, error);

	if (feed->plain)
		plain_sampler_set_period(feed->plain, period_ns);
	pet_set_period(feed->pet, feed->slot, pass_period_ns(feed, period_ns));
	return 0;
}

void feed_check(struct feed *feed)
{
	const struct programs *programs = feed->engine->programs;

	if (programs && feed->settings->target.kind == TARGET_PROCESSES &&
	    programs->control->untracked_children != feed->untracked_children)
		ledger_note(feed->engine->ledger, slot_bit(feed->slot),
			    "some child processes: sessions can follow %d by id; profile by user instead",
			    MAX_TARGET_ENTRIES);
}
