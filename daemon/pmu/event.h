/* Events, from the text that names them to what the kernel is asked for. Only the event loop uses this. */
#pragma once

#include <linux/perf_event.h>

#include "pmu/source.h"

#define EVENT_NAME_BYTES 256
#define EVENT_UNIT_BYTES 32
#define EVENT_LIST_MAX 256
#define EVENT_GROUP_MAX 32
#define EVENT_TEXT_MAX_BYTES 65536

struct event {
	char name[EVENT_NAME_BYTES]; /* for results: as it was written, or its name= term */
	const struct source *source;
	/* The size, type, config words, exclusions and precision, and a period= or freq= term. No more. */
	struct perf_event_attr attr;
	double scale;                /* of a count, to get `unit` */
	char unit[EVENT_UNIT_BYTES]; /* empty for a plain count */
	bool per_package;            /* to be read once in each package */
	bool snapshot;               /* a level, not a sum */
	bool vetted;                 /* a caller without privilege may use it */
	uint32_t leader;             /* the index of its group's first event; its own if it stands alone */
	/* One name can stand for an event on several sources, as on a hybrid CPU. These share an origin. */
	uint32_t origin;
};

/* The members of a group are adjacent. A zeroed list is empty. */
struct event_list {
	VECTOR(struct event) events;
};

void event_list_deinit(struct event_list *list);
DEFINE_AUTO_VALUE(struct event_list, event_list_deinit)

/* Appends the events of `text`, such as "cycles:u,{cpu-clock,page-faults}". A failure changes nothing. */
int event_list_parse(struct event_list *list, struct sources *sources, const char *text, struct error *error);

/* Refuses the first event that is not vetted, unless the caller is privileged. */
int event_list_check_access(const struct event_list *list, bool privileged, struct error *error);

/* Words the kernel's refusal of the event, with its likely cause and a remedy. Returns `negative_errno`. */
int event_explain_refusal(const struct event *event, int negative_errno, struct error *error);

/* Sets a `format` field of the event's source, or a whole config word. The event is then no longer vetted. */
int event_set_attribute(struct event *event, const char *name, uint64_t value, struct error *error);

/* Refuses an event that cannot be a timebase. */
int event_check_sampling(const struct event *event, struct error *error);

/* Says why `what` cannot be had on a machine without the source "resctrl". Returns -ENODEV. */
int event_explain_no_resctrl(const struct sources *sources, const char *what, struct error *error);
