/*
 * Reads the per-CPU buffers of a session that keeps them. A reader has a connection of its own, maps one
 * CPU's buffer at a time, and belongs to one thread at a time.
 *
 * A buffer is a header and then records, oldest first, in the machine's byte order. Within a version, the
 * header may grow at its end and record types may be added: go by `header_bytes` and each record's `size`.
 */
#ifndef LIBPERFMON_BUFFER_H
#define LIBPERFMON_BUFFER_H

#include <libperfmon/client.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PERFMON_BUFFER_MAGIC "PERFMBUF"
#define PERFMON_BUFFER_VERSION 1

enum perfmon_buffer_flags {
	PERFMON_BUFFER_OVERWRITES = 1 << 0, /* when full; otherwise it stops */
	PERFMON_BUFFER_FILLED = 1 << 1,     /* it stopped, and has refused `dropped_records` */
	PERFMON_BUFFER_OVERWROTE = 1 << 2,  /* its oldest `overwritten_records` are gone */
	PERFMON_BUFFER_FINAL = 1 << 3,      /* the session has stopped, so it will not change */
};

struct perfmon_buffer_header {
	char magic[8]; /* without a NUL */
	uint32_t version;
	uint32_t header_bytes; /* where the records start; a multiple of 8 */
	uint32_t cpu;
	uint32_t cpu_count; /* the session has a buffer for each CPU below this */
	uint32_t flags;     /* of enum perfmon_buffer_flags */
	uint32_t reserved;
	uint64_t start_ns; /* of the session, on the daemon's CLOCK_MONOTONIC */
	uint64_t capacity_bytes;
	uint64_t data_bytes;
	uint64_t record_count;
	uint64_t dropped_records;
	uint64_t overwritten_records; /* also the number of the first record here, counting from 0 */
};

enum perfmon_record_type {
	PERFMON_RECORD_SAMPLE = 1, /* a struct perfmon_sample_record */
	PERFMON_RECORD_THREAD_START = 2,
	PERFMON_RECORD_THREAD_EXIT = 3,
};

/* How every record starts. */
struct perfmon_record {
	uint32_t size;    /* of the whole record; a multiple of 8 */
	uint32_t type;    /* enum perfmon_record_type */
	uint64_t time_ns; /* since the session's start */
	uint32_t pid;
	uint32_t tid;
	char thread_name[16]; /* ended by a NUL; any bytes */
};

/* Followed by `value_count` values: see perfmon_sample_values(). */
struct perfmon_sample_record {
	struct perfmon_record record;
	uint64_t weight;       /* in the event's unit */
	uint64_t user_address; /* of the instruction that the thread was at in user space; 0 if unknown */
	uint32_t cpu;
	uint16_t event; /* an index into the events of the session's header */
	uint16_t value_count;
};

/* NULL if the record is of another type. */
static inline const struct perfmon_sample_record *
perfmon_record_as_sample(const struct perfmon_record *record)
{
	return record->type == PERFMON_RECORD_SAMPLE ? (const struct perfmon_sample_record *)record : NULL;
}

/* Of the other events in the sample's group, which are numbered from `event` + 1. */
static inline const uint64_t *perfmon_sample_values(const struct perfmon_sample_record *sample)
{
	return (const uint64_t *)(sample + 1);
}

struct perfmon_buffer_reader;

/* `client` only says which daemon to ask, and may be busy with the session's stream. */
PERFMON_API int perfmon_buffer_reader_open(const struct perfmon_client *client, uint64_t session_id,
					   struct perfmon_buffer_reader **ret, struct perfmon_error **error);

/* Unmaps the current buffer. Accepts NULL. */
PERFMON_API void perfmon_buffer_reader_free(struct perfmon_buffer_reader *reader);

/*
 * Unmaps the current buffer, whose header and records are dead from then on. Then returns 1 with the header
 * of the next CPU's, as it is now, or 0 after the last CPU; a further call starts again from the first.
 * Returns -EBADMSG if the buffer is malformed or not sealed, and -ECONNRESET if the daemon has gone.
 */
PERFMON_API int perfmon_buffer_reader_next_cpu(struct perfmon_buffer_reader *reader,
					       const struct perfmon_buffer_header **ret,
					       struct perfmon_error **error);

/* The next record, inside the current mapping; NULL after the last. All were checked when it was mapped. */
PERFMON_API const struct perfmon_record *
perfmon_buffer_reader_next_record(struct perfmon_buffer_reader *reader);

#ifdef __cplusplus
}
#endif
#endif
