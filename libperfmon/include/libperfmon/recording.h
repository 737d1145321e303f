/*
 * Writes and reads recordings. A writer belongs to one thread at a time. An open recording never changes, so
 * any thread may read it; its texts last as long as it does.
 */
#ifndef LIBPERFMON_RECORDING_H
#define LIBPERFMON_RECORDING_H

#include <libperfmon/error.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct perfmon_writer;
struct perfmon_recording;

/* Makes sure that `path` can be written. A file that is there stays as it is until the commit. */
PERFMON_API int perfmon_writer_open(const char *path, struct perfmon_writer **ret,
				    struct perfmon_error **error);
/* Appends a session's next chunk. */
PERFMON_API int perfmon_writer_add(struct perfmon_writer *writer, const char *chunk, size_t size,
				   struct perfmon_error **error);
PERFMON_API int perfmon_writer_commit(struct perfmon_writer *writer, struct perfmon_error **error);
/* After a failure: keeps what was written, replacing no file. Returns where, or NULL if nothing was. */
PERFMON_API const char *perfmon_writer_salvage(struct perfmon_writer *writer);
/* Discards what was neither committed nor salvaged. Accepts NULL. */
PERFMON_API void perfmon_writer_free(struct perfmon_writer *writer);

enum perfmon_state {
	PERFMON_STATE_RUNNING = 0,
	PERFMON_STATE_RUNNABLE = 1,
	PERFMON_STATE_BLOCKED = 2,
};

/* The library allocates these three structs and may add members at their ends. */
struct perfmon_thread {
	int32_t pid;
	int32_t tid;
	const char *process;
	const char *name;
	uint64_t running_ns;
	uint64_t runnable_ns;
	uint64_t blocked_ns;
};

struct perfmon_frame {
	const char *function; /* the symbol, else "module+0xOFFSET" or "[unknown]" */
	const char *module;   /* its path; empty if unknown */
	bool kernel;
	const char *file; /* of its source; NULL if unknown */
	uint32_t line;    /* for a caller, that of the call; 0 if unknown */
	bool inlined;     /* its code is part of its caller's */
};

struct perfmon_stack {
	const struct perfmon_thread *thread;
	enum perfmon_state state;
	bool truncated;                            /* it does not reach the thread's root */
	uint64_t weight;                           /* nanoseconds; in an event profile, the count */
	const struct perfmon_frame *const *frames; /* root first */
	size_t frame_count;
};

/* A file that is cut short opens up to its last whole chunk, with a warning. */
PERFMON_API int perfmon_recording_open(const char *path, struct perfmon_recording **ret,
				       struct perfmon_error **error);
PERFMON_API void perfmon_recording_free(struct perfmon_recording *recording);

/* What is wrong with the file, or NULL. */
PERFMON_API const char *perfmon_recording_warning(const struct perfmon_recording *recording);
PERFMON_API uint64_t perfmon_recording_duration_ns(const struct perfmon_recording *recording);
/* The protocol's Header and Quality, as JSON. */
PERFMON_API const char *perfmon_recording_header(const struct perfmon_recording *recording);
PERFMON_API const char *perfmon_recording_quality(const struct perfmon_recording *recording);

PERFMON_API size_t perfmon_recording_thread_count(const struct perfmon_recording *recording);
/* NULL past the last. */
PERFMON_API const struct perfmon_thread *perfmon_recording_thread(const struct perfmon_recording *recording,
								  size_t index);

/* Makes the stacks those of another of the header's events than the first. Returns 0, -ENOENT or -ENOMEM. */
PERFMON_API int perfmon_recording_select_event(struct perfmon_recording *recording, const char *name);

/*
 * Shows `visit` every stack of every thread, each valid during that call. In a wall profile a thread's
 * weights add up to its three times; in a CPU profile, to its running time. Returns the first value of
 * `visit` that is not 0, else 0 or -ENOMEM.
 */
PERFMON_API int perfmon_recording_visit_stacks(const struct perfmon_recording *recording,
					       int (*visit)(const struct perfmon_stack *stack, void *context),
					       void *context);

#ifdef __cplusplus
}
#endif
#endif
