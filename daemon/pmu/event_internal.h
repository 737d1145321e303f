/* What the files that read event names share. */
#pragma once

#include <string.h>
#include <strings.h>

#include "pmu/event.h"

#define SEE_EVENT_SYNTAX "see perfmon-client events --help"
#define event_invalid(error, ...) \
	error_set(error, -EINVAL, ERROR_INVALID_EVENT, SEE_EVENT_SYNTAX, __VA_ARGS__)

/* The search for one name. */
struct lookup {
	struct sources *sources;
	const char *written;     /* with its terms and modifiers */
	struct event_list found; /* an event for each source that has it */
	struct error *error;
};

/* Each way to look returns 1 once it has added to `found`, 0 if the name is not of its kind, or an error. */
typedef int event_finder(struct lookup *lookup, const char *name);

event_finder event_find_generic; /* perf's usual names, cache names and rNNN */
event_finder event_find_in_pfm;

/* Fills `found` from `written`, or says what is wrong with that. */
int event_look_up(struct lookup *lookup);

/* Adds a plain count on the source, with a zero config. NULL if memory ran out. */
struct event *lookup_add(struct lookup *lookup, const struct source *source);

/* Adds the event of one of the kernel's fixed types: on the software source, or on each core PMU. */
int lookup_add_generic(struct lookup *lookup, const struct perf_event_attr *attr);

/* Applies what stands between the slashes: a named event of the source, and term=value pairs. */
int event_apply_terms(struct event *event, const char *text, struct error *error);

bool event_are_modifiers(const char *letters);
int event_apply_modifiers(struct event *event, const char *letters, struct error *error);

/* Refuses the flags that the event's source would. */
int event_check_flags(const struct event *event, struct error *error);

/* Reads "r1a8" or "r0x1a8", with the errors of number_parse(). */
int event_parse_raw(const char *text, uint64_t *ret_config);

#define EVENT_BREAKPOINT_PREFIX "mem:"

static inline bool event_is_breakpoint(const char *text)
{
	return strncasecmp(text, EVENT_BREAKPOINT_PREFIX, strlen(EVENT_BREAKPOINT_PREFIX)) == 0;
}
