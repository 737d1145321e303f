/*
 * unstoppable
 *
 * The main thread waits in hold_still for a child that shares its memory, as after vfork, where nothing but
 * SIGKILL reaches it. "epoll" waits in a call that fails with EINTR if the thread is ever stopped. At the end
 * of the input the child exits, and the main thread prints how often that has happened.
 */
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>

#include "workload.h"

static atomic_int interruptions;

FRAME void *wait_in_epoll(void *unused)
{
	struct epoll_event event;
	int fd = epoll_create1(0);

	name_thread("epoll");
	while (epoll_wait(fd, &event, 1, -1) < 0 && errno == EINTR)
		interruptions++;
	return unused;
}

static int child(void *unused)
{
	(void)unused;
	await_end();
	return 0;
}

FRAME void hold_still(void)
{
	static _Alignas(16) char stack[65536];

	require(clone(child, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, NULL) > 0, "clone");
}

int main(void)
{
	start_thread(wait_in_epoll, NULL);
	say_ready();
	hold_still();
	dprintf(STDOUT_FILENO, "{\"interruptions\": %d}\n", interruptions);
	return 0;
}
