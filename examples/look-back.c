/*
 * Serves ten requests, and when one was slow, saves its own last seconds from the daemon's history.
 *
 *   cc look-back.c $(pkg-config --cflags --libs libperfmon) && ./a.out slow.perfmon
 *   perfmon-client report slow.perfmon
 */
#include <libperfmon/session.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define MILLISECOND UINT64_C(1000000)

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 * MILLISECOND + (uint64_t)now.tv_nsec;
}

__attribute__((noinline)) static void ask_backend(int request)
{
	if (usleep(request == 7 ? 800000 : 5000) < 0)
		perror("usleep");
}

int main(int argc, char **argv)
{
	const char *path = argc > 1 ? argv[1] : "slow.perfmon";

	for (int request = 0; request < 10; request++) {
		struct perfmon_error *error = NULL;
		const uint64_t start_ns = now_ns();

		ask_backend(request);
		if (now_ns() - start_ns < 500 * MILLISECOND)
			continue;

		if (perfmon_dump_self(5000 * MILLISECOND, path, &error) < 0) {
			fprintf(stderr, "%s; %s\n", perfmon_error_cause(error), perfmon_error_remedy(error));
			perfmon_error_free(error);
			return 1;
		}
		printf("request %d was slow: see %s\n", request, path);
	}
	return 0;
}
