#include "ring/triggers.h"

#include <string.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "ring/dither.h"
#include "ring/ring.h"
#include "ring/slots.h"

struct trigger_cpu {
	int event_fd;
	int link_fd;
};

struct trigger {
	struct drain_source source;
	struct perf_event_attr event;
	struct dither dither;
	uint32_t cpu_limit;
	struct trigger_cpu cpus[];
};

struct triggers {
	const struct programs *programs;
	const struct outputs *outputs;
	struct drain *drain;
	struct trigger *by_index[SESSION_SLOTS];
};

static void dither_clock(struct drain_source *source, struct batch *batch)
{
	struct trigger *trigger = (struct trigger *)source;
	const uint64_t period_ns =
		dither_step(&trigger->dither, trigger->event.sample_period, clock_now_ns());

	(void)batch;
	for (uint32_t cpu = 0; period_ns && cpu < trigger->cpu_limit; cpu++)
		if (trigger->cpus[cpu].event_fd >= 0)
			ioctl(trigger->cpus[cpu].event_fd, PERF_EVENT_IOC_PERIOD, &period_ns);
}

static void trigger_free(struct trigger *trigger)
{
	for (uint32_t cpu = 0; cpu < trigger->cpu_limit; cpu++) {
		fd_close(&trigger->cpus[cpu].link_fd);
		fd_close(&trigger->cpus[cpu].event_fd);
	}
	free(trigger);
}
DEFINE_AUTO(struct trigger *, trigger_free)

static int open_cpu(const struct triggers *triggers, struct trigger *trigger, uint32_t index, uint32_t cpu)
{
	struct perf_event_attr attr = trigger->event;
	struct trigger_cpu *on_cpu = &trigger->cpus[cpu];

	attr.size = sizeof(attr);
	attr.sample_type = OUTPUTS_SAMPLE_TYPE;
	attr.disabled = attr.sample_id_all = attr.use_clockid = 1;
	attr.clockid = CLOCK_MONOTONIC;
	on_cpu->event_fd = event_open(&attr, -1, cpu, -1);
	if (on_cpu->event_fd < 0)
		return on_cpu->event_fd == -ENODEV ? 0 : on_cpu->event_fd;

	on_cpu->link_fd = programs_attach_event(triggers->programs, on_cpu->event_fd, index);
	if (on_cpu->link_fd < 0)
		return on_cpu->link_fd;

	/* The event writes no samples itself, but the kernel's notices of throttling need a ring. */
	if (ioctl(on_cpu->event_fd, PERF_EVENT_IOC_SET_OUTPUT, outputs_fd(triggers->outputs, cpu)) < 0 ||
	    ioctl(on_cpu->event_fd, PERF_EVENT_IOC_ENABLE, 0) < 0)
		return negative_errno();
	return 0;
}

static int trigger_open(struct triggers *triggers, uint32_t index, const struct perf_event_attr *event)
{
	const uint32_t cpu_limit = outputs_cpu_limit(triggers->outputs);
	AUTO(trigger_free)
	struct trigger *trigger = calloc(1, sizeof(*trigger) + cpu_limit * sizeof(trigger->cpus[0]));
	if (!trigger)
		return -ENOMEM;

	trigger->source.collect = dither_clock;
	trigger->event = *event;
	triggers->programs->control->event_weights[index] = event->sample_period;
	for (uint32_t cpu = 0; cpu < cpu_limit; cpu++) {
		trigger->cpus[trigger->cpu_limit++] = (struct trigger_cpu){ -1, -1 };

		int r = outputs_fd(triggers->outputs, cpu) < 0 ? 0 : open_cpu(triggers, trigger, index, cpu);
		if (r < 0)
			return r;
	}

	if (event->type == PERF_TYPE_SOFTWARE && event->config == PERF_COUNT_SW_CPU_CLOCK)
		drain_add(triggers->drain, &trigger->source);
	triggers->by_index[index] = MOVE(trigger);
	return 0;
}

static void leave(struct triggers *triggers, uint32_t index, uint64_t sessions)
{
	__u64 *subscribers = &triggers->programs->control->event_sessions[index];

	control_set(subscribers, sessions, false);
	if (triggers->by_index[index] && !*subscribers) {
		drain_remove(triggers->drain, &triggers->by_index[index]->source);
		trigger_free(MOVE(triggers->by_index[index]));
	}
}

int triggers_new(const struct programs *programs, const struct outputs *outputs, struct drain *drain,
		 struct triggers **ret)
{
	struct triggers *triggers = calloc(1, sizeof(*triggers));
	if (!triggers)
		return -ENOMEM;

	*triggers = (struct triggers){ .programs = programs, .outputs = outputs, .drain = drain };
	*ret = triggers;
	return 0;
}

void triggers_free(struct triggers *triggers)
{
	if (!triggers)
		return;

	for (uint32_t index = 0; index < SESSION_SLOTS; index++)
		leave(triggers, index, UINT64_MAX);
	free(triggers);
}

/* The index of the same event, else an unused one, else SESSION_SLOTS. */
static uint32_t choose_index(const struct triggers *triggers, const struct perf_event_attr *event)
{
	uint32_t unused = SESSION_SLOTS;

	for (uint32_t index = 0; index < SESSION_SLOTS; index++) {
		const struct trigger *trigger = triggers->by_index[index];

		if (!trigger)
			unused = index;
		else if (memcmp((const char *)&trigger->event, (const char *)event, sizeof(*event)) == 0)
			return index;
	}
	return unused;
}

int triggers_subscribe(struct triggers *triggers, uint32_t slot, const struct perf_event_attr *event)
{
	const uint32_t chosen = choose_index(triggers, event);
	if (chosen == SESSION_SLOTS)
		return -EBUSY;

	int r = triggers->by_index[chosen] ? 0 : trigger_open(triggers, chosen, event);
	if (r < 0)
		return r;

	control_set(&triggers->programs->control->event_sessions[chosen], slot_bit(slot), true);
	for (uint32_t index = 0; index < SESSION_SLOTS; index++)
		if (index != chosen)
			leave(triggers, index, slot_bit(slot));
	return 0;
}

void triggers_unsubscribe(struct triggers *triggers, uint32_t slot)
{
	for (uint32_t index = 0; index < SESSION_SLOTS; index++)
		leave(triggers, index, slot_bit(slot));
}
