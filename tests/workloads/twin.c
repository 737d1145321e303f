/*
 * Built twice, as alpha (alpha_work, alpha_wait) and as omega (omega_work, omega_wait).
 *
 * alpha MILLISECONDS [then COMMAND... | WORD...]
 *	Silently uses that much CPU time in WORK, then execs the command or exits.
 * alpha
 *	The thread "worker" spends half its time in WORK and the main one waits in WAIT, until the input ends.
 */
#include "workload.h"

FRAME void WORK(int64_t ns)
{
	spin_cpu(ns);
}

FRAME void WAIT(void)
{
	await_end();
}

FRAME void *worker(void *unused)
{
	name_thread("worker");
	say_ready();
	for (;;) {
		WORK(7 * MILLISECOND);
		sleep_for(7 * MILLISECOND);
	}
	return unused;
}

int main(int argc, char **argv)
{
	if (argc == 1) {
		start_thread(worker, NULL);
		WAIT();
		return 0;
	}
	WORK(argument(argc, argv, 1, 0) * MILLISECOND);
	if (argc > 3 && strcmp(argv[2], "then") == 0)
		require(execv(argv[3], argv + 3) == 0, argv[3]);
	return 0;
}
