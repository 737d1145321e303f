/*
 * example-count PAGES
 *
 * Counts its own page faults while it touches that many fresh pages.
 */
#include <libperfmon/counters.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static int touch_pages(size_t pages)
{
	const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
	char *memory =
		mmap(NULL, pages * page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return -1;
	madvise(memory, pages * page_bytes, MADV_NOHUGEPAGE);
	for (size_t i = 0; i < pages; i++)
		((volatile char *)memory)[i * page_bytes] = 1;
	return munmap(memory, pages * page_bytes);
}

static void print_counters(const struct perfmon_count *count)
{
	const struct perfmon_counter *counter;

	for (size_t i = 0; (counter = perfmon_count_counter(count, i)); i++) {
		if (counter->flags & PERFMON_COUNTER_COUNTED)
			printf("%s: %.0f %s\n", counter->event, counter->value, counter->unit);
		else
			printf("%s: not counted\n", counter->event);
	}
}

int main(int argc, char **argv)
{
	const uint32_t pid = (uint32_t)getpid();
	const struct perfmon_session_options target = {
		.size = sizeof(target), .target = PERFMON_TARGET_PROCESSES, .ids = &pid, .id_count = 1
	};
	const struct perfmon_count_options options = { .size = sizeof(options),
						       .target = &target,
						       .events = "page-faults,task-clock" };
	struct perfmon_client *client = NULL;
	struct perfmon_count *count = NULL;
	struct perfmon_error *error = NULL;

	if (argc != 2) {
		fputs("usage: example-count PAGES\n", stderr);
		return 2;
	}

	int r = perfmon_client_connect(NULL, &client, &error);
	if (r >= 0)
		r = perfmon_count_start(client, &options, &count, &error);
	if (r >= 0 && touch_pages(strtoul(argv[1], NULL, 10)) < 0)
		perror("touching the pages");
	if (r >= 0)
		r = perfmon_count_stop(count, &error);
	if (r >= 0)
		r = perfmon_count_next(count, -1, &error);

	if (r >= 0)
		print_counters(count);
	else
		fprintf(stderr, "%s\n%s\n", perfmon_error_cause(error), perfmon_error_remedy(error));
	perfmon_error_free(error);
	perfmon_count_free(count);
	perfmon_client_free(client);
	return r < 0;
}
