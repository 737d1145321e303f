/*
 * sleepers
 *
 * Every thread blocks and stays blocked: the main one in main;g;f;nanosleep, and "epoll", "timed-read" and
 * "sigwait" in calls that fail with EINTR if the thread is ever stopped. At each step, and at the end, the
 * thread "control" prints how often that has happened. It is ready once the others are all asleep.
 */
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "workload.h"

#define HOUR (3600 * SECOND)
#define SLEEPERS 4

static atomic_int interruptions;
static atomic_int tids[SLEEPERS];

FRAME void *wait_in_epoll(void *tid)
{
	struct epoll_event event;
	int fd = epoll_create1(0);

	name_thread("epoll");
	*(atomic_int *)tid = gettid();
	while (epoll_wait(fd, &event, 1, HOUR / MILLISECOND) < 0 && errno == EINTR)
		interruptions++;
	return NULL;
}

FRAME void *wait_in_read(void *tid)
{
	struct timeval timeout = { .tv_sec = HOUR / SECOND };
	int pair[2];
	char byte;

	name_thread("timed-read");
	require(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0, "socketpair");
	require(setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0, "setsockopt");
	*(atomic_int *)tid = gettid();
	while (read(pair[0], &byte, 1) < 0 && errno == EINTR)
		interruptions++;
	return NULL;
}

FRAME void *wait_for_signal(void *tid)
{
	struct timespec timeout = to_timespec(HOUR);
	sigset_t none;

	name_thread("sigwait");
	sigemptyset(&none);
	*(atomic_int *)tid = gettid();
	while (sigtimedwait(&none, NULL, &timeout) < 0 && errno == EINTR)
		interruptions++;
	return NULL;
}

static bool is_asleep(int tid)
{
	char path[64], text[512] = "";

	snprintf(path, sizeof(path), "/proc/self/task/%d/stat", tid);
	int fd = open(path, O_RDONLY);
	require(fd >= 0 && read(fd, text, sizeof(text) - 1) > 0, path);
	close(fd);
	return strstr(text, ") S ");
}

FRAME void *control(void *unused)
{
	bool more;

	name_thread("control");
	for (int i = 0; i < SLEEPERS; i++)
		while (!tids[i] || !is_asleep(tids[i]))
			sleep_for(MILLISECOND);
	say_ready();
	do {
		more = await_step();
		dprintf(STDOUT_FILENO, "{\"interruptions\": %d}\n", interruptions);
	} while (more);
	exit(0);
	return unused;
}

FRAME void f(void)
{
	tids[0] = gettid();
	sleep_for(HOUR);
}

FRAME void g(void)
{
	f();
}

int main(void)
{
	start_thread(wait_in_epoll, &tids[1]);
	start_thread(wait_in_read, &tids[2]);
	start_thread(wait_for_signal, &tids[3]);
	start_thread(control, NULL);
	g();
	return 0;
}
