/*
 * causes PAGES CALLS
 *
 * At its first step, a thread and then a child each touch PAGES new pages and call getppid() CALLS times, a
 * quarter of both in `light` and the rest in `heavy`, sleeping often. With 0 pages it makes faults without
 * end.
 */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "workload.h"

#define ROUNDS 100

static long pages;
static long calls;

static inline __attribute__((always_inline)) void cause(long page_count, long call_count)
{
	const size_t bytes = (size_t)page_count * (size_t)getpagesize();
	volatile char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(memory != MAP_FAILED, "mmap");
	madvise((void *)memory, bytes, MADV_NOHUGEPAGE);
	for (size_t at = 0; at < bytes; at += (size_t)getpagesize())
		memory[at] = 1;
	munmap((void *)memory, bytes);
	for (long call = 0; call < call_count; call++)
		syscall(SYS_getppid);
	usleep(500);
}

FRAME void light(void)
{
	cause(pages / ROUNDS / 4, calls / ROUNDS / 4);
}

FRAME void heavy(void)
{
	cause(pages / ROUNDS / 4 * 3, calls / ROUNDS / 4 * 3);
}

FRAME void *work(void *unused)
{
	for (int round = 0; round < ROUNDS; round++) {
		light();
		heavy();
	}
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	pages = argument(argc, argv, 1, 0);
	calls = argument(argc, argv, 2, 0);
	say_ready();
	while (pages == 0)
		cause(500, 100);

	await_step();
	require(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, NULL) == 0, "thread");
	if (fork() == 0)
		_exit(work(NULL) != NULL);
	require(wait(NULL) > 0, "wait");
	return 0;
}
