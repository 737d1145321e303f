/*
 * unstoppable
 *
 * The main thread waits in hold_still for the child of a vfork, where nothing but
 * SIGKILL reaches it. "epoll" waits in a call that fails with EINTR if the thread is ever stopped. At the end
 * of the input the child exits, and the main thread prints how often that has happened.
 */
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

FRAME void hold_still(void)
{
	/* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
	if (vfork() == 0) {
		await_end();
		_exit(0);
	}
	/* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
}

int main(void)
{
	start_thread(wait_in_epoll, NULL);
	say_ready();
	hold_still();
	dprintf(STDOUT_FILENO, "{\"interruptions\": %d}\n", interruptions);
	return 0;
}
