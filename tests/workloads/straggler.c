/*
 * straggler MILLISECONDS
 *
 * The thread "straggler" sleeps that long and exits, but is overtaken halfway through its exit: it wakes its
 * joiner, which ends the process, and a child then keeps it off their one CPU for a while.
 */
#include <sched.h>

#include "workload.h"

static int64_t duration_ns;

FRAME void *straggle(void *unused)
{
	name_thread("straggler");
	sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){ 0 });
	sleep_for(duration_ns);
	return unused;
}

int main(int argc, char **argv)
{
	cpu_set_t cpu;
	int ends[2];
	char byte = 0;

	duration_ns = argument(argc, argv, 1, 300) * MILLISECOND;
	CPU_ZERO(&cpu);
	CPU_SET((size_t)sched_getcpu(), &cpu);
	if (sched_setaffinity(0, sizeof(cpu), &cpu) < 0 || pipe(ends) < 0)
		return 1;
	if (fork() == 0) {
		if (read(ends[0], &byte, 1) == 1)
			spin_until(now_ns() + 100 * MILLISECOND);
		_exit(0);
	}
	pthread_join(start_thread(straggle, NULL), NULL);
	_exit(write(ends[1], &byte, 1) != 1);
}
