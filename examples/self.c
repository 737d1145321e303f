/*
 * A program that profiles a part of itself, and says where that part's time went.
 *
 * usage: example-self FILE      ($PERFMON_SOCKET names another socket)
 */
#include <libperfmon/recording.h>
#include <libperfmon/session.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct phase {
	const char *function;
	uint64_t total_ns;
};

static __attribute__((noinline)) void compute(void)
{
	for (const clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 5;)
		for (volatile int i = 0; i < 100000; i++)
			;
}

static __attribute__((noinline)) void rest(void)
{
	struct timespec left = { .tv_nsec = 400000000 };

	while (nanosleep(&left, &left) < 0)
		;
}

static int save(struct perfmon_session *session, const char *path, struct perfmon_error **error)
{
	struct perfmon_writer *writer = NULL;
	const char *chunk = NULL;
	size_t size = 0;

	int r = perfmon_writer_open(path, &writer, error);
	while (r >= 0 && (r = perfmon_session_next(session, -1, &chunk, &size, error)) > 0)
		r = perfmon_writer_add(writer, chunk, size, error);
	if (r >= 0)
		r = perfmon_writer_commit(writer, error);

	perfmon_writer_free(writer);
	return r;
}

/* The daemon holds a short profile until it is read. For a long one, call save() on a thread of its own. */
static int profile_the_work(const char *path, struct perfmon_error **error)
{
	const uint32_t pid = (uint32_t)getpid();
	const struct perfmon_session_options options = {
		.size = sizeof(options),
		.target = PERFMON_TARGET_PROCESSES,
		.ids = &pid,
		.id_count = 1,
	};
	struct perfmon_client *client = NULL;
	struct perfmon_session *session = NULL;

	int r = perfmon_client_connect(NULL, &client, error);
	if (r >= 0)
		r = perfmon_session_start(client, &options, &session, error);
	if (r >= 0) {
		compute();
		rest();
		r = perfmon_session_stop(session, error);
	}
	if (r >= 0)
		r = save(session, path, error);

	perfmon_session_free(session);
	perfmon_client_free(client);
	return r;
}

static int add_if_inside(const struct perfmon_stack *stack, void *context)
{
	struct phase *phase = context;

	for (size_t i = 0; i < stack->frame_count; i++)
		if (strcmp(stack->frames[i]->function, phase->function) == 0) {
			phase->total_ns += stack->weight;
			break;
		}
	return 0;
}

static void print_time_in(const struct perfmon_recording *recording, const char *function)
{
	struct phase phase = { .function = function };

	if (perfmon_recording_visit_stacks(recording, add_if_inside, &phase) == 0)
		printf("%.3f s in %s\n", (double)phase.total_ns / 1e9, function);
}

int main(int argc, char **argv)
{
	struct perfmon_recording *recording = NULL;
	struct perfmon_error *error = NULL;

	if (argc != 2) {
		fprintf(stderr, "usage: %s FILE\n", argv[0]);
		return 2;
	}
	if (profile_the_work(argv[1], &error) < 0 ||
	    perfmon_recording_open(argv[1], &recording, &error) < 0) {
		fprintf(stderr, "%s: %s\n", perfmon_error_name(error), perfmon_error_cause(error));
		perfmon_error_free(error);
		return 1;
	}
	print_time_in(recording, "compute");
	print_time_in(recording, "rest");
	perfmon_recording_free(recording);
	return 0;
}
