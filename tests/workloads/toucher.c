/*
 * toucher PAGES
 *
 * At each step, and once more when the input ends, its main thread, a new thread and a new child each touch
 * PAGES fresh pages and call getppid() PAGES times. It then says their ids.
 */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "workload.h"

static size_t pages;

static void *touch(void *ret_tid)
{
	const size_t page_bytes = (size_t)getpagesize();
	char *memory =
		mmap(NULL, pages * page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(memory != MAP_FAILED, "mmap");
	madvise(memory, pages * page_bytes, MADV_NOHUGEPAGE);
	for (size_t i = 0; i < pages; i++) {
		((volatile char *)memory)[i * page_bytes] = 1;
		syscall(SYS_getppid);
	}
	munmap(memory, pages * page_bytes);
	*(pid_t *)ret_tid = gettid();
	return NULL;
}

static void step(void)
{
	pid_t own, thread;
	const pid_t child = fork();

	require(child >= 0, "fork");
	touch(&own);
	if (child == 0)
		_exit(0);
	pthread_join(start_thread(touch, &thread), NULL);
	waitpid(child, NULL, 0);
	dprintf(STDOUT_FILENO, "{\"tids\": [%d, %d, %d]}\n", own, thread, child);
}

int main(int argc, char **argv)
{
	pages = (size_t)argument(argc, argv, 1, 1000);
	say_ready();
	while (await_step())
		step();
	step();
	return 0;
}
