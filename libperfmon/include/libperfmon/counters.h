/*
 * Counting events. A count borrows its client, which carries its results and nothing else until the last has
 * come. It belongs to one thread at a time. To configure a source step by step, call the methods of
 * io.perfmond.counters with perfmon_client_call().
 */
#ifndef LIBPERFMON_COUNTERS_H
#define LIBPERFMON_COUNTERS_H

#include <libperfmon/session.h>

#ifdef __cplusplus
extern "C" {
#endif

struct perfmon_count;

enum perfmon_split {
	PERFMON_SPLIT_NONE = 0,
	PERFMON_SPLIT_CPU = 1,
	PERFMON_SPLIT_THREAD = 2,
};

struct perfmon_count_options {
	size_t size;
	/* Only its target, and the flag PERFMON_SESSION_AFTER_EXEC, count. */
	const struct perfmon_session_options *target;
	const char *events;   /* such as "cycles:u,{cpu-clock,page-faults}"; default: a useful set */
	uint64_t interval_ns; /* default: only the result of the whole time */
	uint64_t duration_ns; /* default: until it is stopped or its targets have exited */
	uint64_t split;       /* an enum perfmon_split */
};

enum perfmon_result_kind {
	PERFMON_RESULT_INTERVAL = 1,
	PERFMON_RESULT_WHOLE = 2, /* the last */
};

enum perfmon_counter_flags {
	PERFMON_COUNTER_COUNTED = 1 << 0,  /* without it the event never ran, and there is no value */
	PERFMON_COUNTER_SNAPSHOT = 1 << 1, /* a level, not a sum */
};

/* A row of a result. The library owns it, and may add members at its end. */
struct perfmon_counter {
	const char *event;
	const char *unit;        /* empty for a plain count */
	const char *thread_name; /* empty if there is none, or it is unknown */
	double value;            /* in the unit, and scaled up if it ran for less than its enabled time */
	uint64_t raw;            /* before any scaling */
	double enabled_seconds;
	double running_seconds;
	uint32_t flags; /* of enum perfmon_counter_flags */
	int32_t cpu;    /* these four are -1 where they do not apply */
	int32_t domain;
	int32_t pid;
	int32_t tid;
};

/* Returns once counting has begun. */
PERFMON_API int perfmon_count_start(struct perfmon_client *client,
				    const struct perfmon_count_options *options, struct perfmon_count **ret,
				    struct perfmon_error **error);

/* Freeing a count before its last result ends it, and the client's connection with it. Accepts NULL. */
PERFMON_API void perfmon_count_free(struct perfmon_count *count);

/*
 * Moves to the next result. Returns an enum perfmon_result_kind, 0 after the last, or -EAGAIN as
 * perfmon_client_receive() does.
 */
PERFMON_API int perfmon_count_next(struct perfmon_count *count, int timeout_ms, struct perfmon_error **error);

/* Goes through a second connection. Read on to the last result. */
PERFMON_API int perfmon_count_stop(struct perfmon_count *count, struct perfmon_error **error);

/* What these two return is valid until perfmon_count_next() is called again. */

/* A row of the current result; NULL past the last. */
PERFMON_API const struct perfmon_counter *perfmon_count_counter(const struct perfmon_count *count,
								size_t index);

/* The current result, as the protocol's Result, with "end" added to the last. NULL if there is none. */
PERFMON_API const char *perfmon_count_json(const struct perfmon_count *count);

#ifdef __cplusplus
}
#endif
#endif
