/*
 * Samples a process for half a second into a small buffer on each CPU, then reads the buffers one at a time.
 *
 * usage: example-buffers PID [stop|overwrite]      ($PERFMON_SOCKET names another socket)
 */
#include <inttypes.h>
#include <libperfmon/buffer.h>
#include <libperfmon/session.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_buffer(struct perfmon_buffer_reader *reader, const struct perfmon_buffer_header *header)
{
	const struct perfmon_sample_record *newest = NULL;
	const struct perfmon_record *record;
	uint64_t samples = 0;

	while ((record = perfmon_buffer_reader_next_record(reader))) {
		if (record->type == PERFMON_RECORD_SAMPLE) {
			newest = perfmon_record_as_sample(record);
			samples++;
		}
	}

	printf("CPU %" PRIu32 ": %" PRIu64 " samples", header->cpu, samples);
	if (header->flags & PERFMON_BUFFER_FILLED)
		printf(", then filled and dropped %" PRIu64, header->dropped_records);
	if (header->flags & PERFMON_BUFFER_OVERWROTE)
		printf(", after overwriting %" PRIu64, header->overwritten_records);
	if (newest)
		printf("; newest: thread %" PRIu32 " at %#" PRIx64 ", %.3f s in", newest->record.tid,
		       newest->user_address, (double)newest->record.time_ns / 1e9);
	printf("\n");
}

static int print_buffers(struct perfmon_client *client, uint64_t session_id, struct perfmon_error **error)
{
	const struct perfmon_buffer_header *header = NULL;
	struct perfmon_buffer_reader *reader = NULL;

	int r = perfmon_buffer_reader_open(client, session_id, &reader, error);
	if (r < 0)
		return r;

	while ((r = perfmon_buffer_reader_next_cpu(reader, &header, error)) > 0)
		print_buffer(reader, header);
	perfmon_buffer_reader_free(reader);
	return r;
}

static int wait_for_end(struct perfmon_session *session, struct perfmon_error **error)
{
	const char *chunk = NULL;
	size_t size = 0;
	int r;

	do
		r = perfmon_session_next(session, -1, &chunk, &size, error);
	while (r > 0);
	return r;
}

static int sample(uint32_t pid, enum perfmon_when_full when_full, struct perfmon_error **error)
{
	const struct perfmon_session_options options = {
		.size = sizeof(options),
		.target = PERFMON_TARGET_PROCESSES,
		.kind = PERFMON_KIND_CPU,
		.ids = &pid,
		.id_count = 1,
		.frequency_hz = 4000,
		.duration_ns = 500000000,
		.buffer_bytes = 4096,
		.when_full = when_full,
	};
	struct perfmon_client *client = NULL;
	struct perfmon_session *session = NULL;

	int r = perfmon_client_connect(NULL, &client, error);
	if (r >= 0)
		r = perfmon_session_start(client, &options, &session, error);
	if (r >= 0)
		r = wait_for_end(session, error);
	if (r >= 0)
		r = print_buffers(client, perfmon_session_id(session), error);

	perfmon_session_free(session);
	perfmon_client_free(client);
	return r;
}

int main(int argc, char **argv)
{
	const char *mode = argc == 3 ? argv[2] : "stop";
	const int overwrite = strcmp(mode, "overwrite") == 0;
	struct perfmon_error *error = NULL;

	if (argc < 2 || argc > 3 || (!overwrite && strcmp(mode, "stop") != 0)) {
		fprintf(stderr, "usage: %s PID [stop|overwrite]\n", argv[0]);
		return 2;
	}
	if (sample((uint32_t)strtoul(argv[1], NULL, 10),
		   overwrite ? PERFMON_FULL_OVERWRITE : PERFMON_FULL_STOP, &error) < 0) {
		fprintf(stderr, "%s: %s\n", perfmon_error_name(error), perfmon_error_cause(error));
		perfmon_error_free(error);
		return 1;
	}
	return 0;
}
