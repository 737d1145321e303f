/*
 * stall sleep|uninterruptible MILLISECONDS
 *
 * At each step it stalls for that long, and says how long it took: asleep in main;serve;slow_backend, or in
 * main;serve;wait_for_vfork, which the kernel counts as uninterruptible.
 */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "workload.h"

FRAME int slow_backend(void *milliseconds)
{
	return usleep((useconds_t)strtol(milliseconds, NULL, 10) * 1000);
}

FRAME void wait_for_vfork(char *milliseconds)
{
	static char stack[1 << 16];

	waitpid(clone(slow_backend, stack + sizeof(stack), CLONE_VFORK | SIGCHLD, milliseconds), NULL, 0);
}

FRAME double serve(char **arguments)
{
	struct timespec start;
	struct timespec end;

	clock_gettime(CLOCK_MONOTONIC, &start);
	if (strcmp(arguments[1], "sleep") == 0)
		slow_backend(arguments[2]);
	else
		wait_for_vfork(arguments[2]);
	clock_gettime(CLOCK_MONOTONIC, &end);
	return (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9;
}

int main(int argc, char **argv)
{
	char line[16];

	if (argc != 3)
		return 2;
	setlinebuf(stdout);
	printf("{\"pid\": %d}\n", getpid());
	while (fgets(line, sizeof(line), stdin))
		printf("{\"seconds\": %f}\n", serve(argv));
	return 0;
}
