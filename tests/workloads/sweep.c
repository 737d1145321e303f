/*
 * sweep PID
 *
 * The benchmark's peer: what polling /proc costs at best. Lists the threads beforehand, then opens, reads and
 * closes each one's stat file, without parsing it. Prints the CPU time of the cheapest of three sweeps.
 */
#include <dirent.h>

#include "workload.h"

#define SWEEPS 3
#define MAX_THREADS 65536

static char paths[MAX_THREADS][24];

static int list_threads(DIR *tasks)
{
	int count = 0;

	for (const struct dirent *entry; count < MAX_THREADS && (entry = readdir(tasks));)
		if (entry->d_name[0] != '.')
			snprintf(paths[count++], sizeof(paths[0]), "%.16s/stat", entry->d_name);
	return count;
}

static int64_t sweep(int tasks_fd, int count)
{
	int64_t start_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
	char text[1024];

	for (int i = 0; i < count; i++) {
		int fd = openat(tasks_fd, paths[i], O_RDONLY);

		require(fd >= 0 && read(fd, text, sizeof(text)) > 0, paths[i]);
		close(fd);
	}
	return clock_ns(CLOCK_PROCESS_CPUTIME_ID) - start_ns;
}

int main(int argc, char **argv)
{
	int64_t least_ns = INT64_MAX;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task", (int)argument(argc, argv, 1, getpid()));
	DIR *tasks = opendir(path);
	require(tasks, path);

	int count = list_threads(tasks);
	for (int i = 0; i < SWEEPS; i++) {
		int64_t ns = sweep(dirfd(tasks), count);

		least_ns = ns < least_ns ? ns : least_ns;
	}
	closedir(tasks);
	printf("{\"threads\": %d, \"cpuNs\": %lld}\n", count, (long long)least_ns);
	return 0;
}
