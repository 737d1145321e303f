/*
 * Records a process for a second through libperfmon, then reads the file back and prints each thread's times
 * and the heaviest stack.
 *
 * usage: example-client PID FILE      ($PERFMON_SOCKET names another socket)
 */
#include <libperfmon/recording.h>
#include <libperfmon/session.h>
#include <stdio.h>
#include <stdlib.h>

struct heaviest {
	uint64_t weight;
	const char *thread;
	const char *function;
};

static int save(struct perfmon_session *session, struct perfmon_writer *writer, struct perfmon_error **error)
{
	const char *chunk = NULL;
	size_t size = 0;
	int r;

	while ((r = perfmon_session_next(session, -1, &chunk, &size, error)) > 0) {
		r = perfmon_writer_add(writer, chunk, size, error);
		if (r < 0)
			break;
	}
	return r < 0 ? r : perfmon_writer_commit(writer, error);
}

static int record(uint32_t pid, const char *path, struct perfmon_error **error)
{
	const struct perfmon_session_options options = {
		.size = sizeof(options),
		.target = PERFMON_TARGET_PROCESSES,
		.ids = &pid,
		.id_count = 1,
		.duration_ns = 1000000000,
	};
	struct perfmon_writer *writer = NULL;
	struct perfmon_client *client = NULL;
	struct perfmon_session *session = NULL;

	int r = perfmon_writer_open(path, &writer, error);
	if (r >= 0)
		r = perfmon_client_connect(NULL, &client, error);
	if (r >= 0)
		r = perfmon_session_start(client, &options, &session, error);
	if (r >= 0)
		r = save(session, writer, error);

	perfmon_session_free(session);
	perfmon_client_free(client);
	perfmon_writer_free(writer);
	return r;
}

static int keep_heaviest(const struct perfmon_stack *stack, void *context)
{
	struct heaviest *heaviest = context;

	if (stack->weight <= heaviest->weight)
		return 0;

	*heaviest = (struct heaviest){ stack->weight, stack->thread->name, "the kernel" };
	for (size_t i = 0; i < stack->frame_count && !stack->frames[i]->kernel; i++)
		heaviest->function = stack->frames[i]->function;
	return 0;
}

static void print(const struct perfmon_recording *recording)
{
	struct heaviest heaviest = { 0 };

	for (size_t i = 0; i < perfmon_recording_thread_count(recording); i++) {
		const struct perfmon_thread *thread = perfmon_recording_thread(recording, i);

		printf("%d %s: %.3f s running, %.3f s runnable, %.3f s blocked\n", thread->tid, thread->name,
		       (double)thread->running_ns / 1e9, (double)thread->runnable_ns / 1e9,
		       (double)thread->blocked_ns / 1e9);
	}
	if (perfmon_recording_visit_stacks(recording, keep_heaviest, &heaviest) == 0 && heaviest.thread)
		printf("heaviest: %s in %s\n", heaviest.thread, heaviest.function);
}

int main(int argc, char **argv)
{
	struct perfmon_recording *recording = NULL;
	struct perfmon_error *error = NULL;

	if (argc != 3) {
		fprintf(stderr, "usage: %s PID FILE\n", argv[0]);
		return 2;
	}
	if (record((uint32_t)strtoul(argv[1], NULL, 10), argv[2], &error) < 0 ||
	    perfmon_recording_open(argv[2], &recording, &error) < 0) {
		fprintf(stderr, "%s: %s\n", perfmon_error_name(error), perfmon_error_cause(error));
		perfmon_error_free(error);
		return 1;
	}
	print(recording);
	perfmon_recording_free(recording);
	return 0;
}
