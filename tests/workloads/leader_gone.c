/*
 * leader_gone
 *
 * At its first step the main thread exits, and "waiter" says so. "waiter" and "worker" go on until the
 * input ends.
 */
#include "workload.h"

static pthread_t leader;

FRAME void orphan_work(void)
{
	spin_cpu(7 * MILLISECOND);
}

FRAME void *worker(void *unused)
{
	name_thread("worker");
	for (;;) {
		orphan_work();
		sleep_for(7 * MILLISECOND);
	}
	return unused;
}

FRAME void *orphan_wait(void *unused)
{
	name_thread("waiter");
	say_ready();
	pthread_join(leader, NULL);
	dprintf(STDOUT_FILENO, "{\"leaderGone\": true}\n");
	await_end();
	exit(0);
	return unused;
}

int main(void)
{
	leader = pthread_self();
	start_thread(worker, NULL);
	start_thread(orphan_wait, NULL);
	await_step();
	pthread_exit(NULL);
}
