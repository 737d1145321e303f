/*
 * lockstep PERIOD_NS MILLISECONDS sleep|spin
 *
 * From its first step, the thread "periodic" spends the first tenth of every period in job, and the rest
 * asleep or spinning in between. It prints the time, and the CPU time, that job really took.
 */
#include "workload.h"

static int64_t period_ns, duration_ns;
static bool spins;

FRAME void job(int64_t deadline_ns)
{
	spin_until(deadline_ns);
}

FRAME void between(int64_t deadline_ns)
{
	struct timespec deadline = to_timespec(deadline_ns);

	if (spins)
		spin_until(deadline_ns);
	else
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL);
}

FRAME void *periodic(void *unused)
{
	int64_t start_ns = now_ns(), job_ns = 0, job_cpu_ns = 0;

	name_thread("periodic");
	while (now_ns() < start_ns + duration_ns) {
		int64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID), begun_ns = now_ns();

		job(begun_ns + period_ns / 10);
		job_ns += now_ns() - begun_ns;
		job_cpu_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
		between(start_ns + ((now_ns() - start_ns) / period_ns + 1) * period_ns);
	}
	dprintf(STDOUT_FILENO, "{\"lifetime\": %f, \"job\": %f, \"cpu\": %f, \"jobCpu\": %f}\n",
		seconds(now_ns() - start_ns), seconds(job_ns), seconds(clock_ns(CLOCK_THREAD_CPUTIME_ID)),
		seconds(job_cpu_ns));
	return unused;
}

int main(int argc, char **argv)
{
	period_ns = argument(argc, argv, 1, 10 * MILLISECOND);
	duration_ns = argument(argc, argv, 2, 2000) * MILLISECOND;
	spins = argc > 3 && strcmp(argv[3], "spin") == 0;
	say_ready();
	await_step();
	pthread_join(start_thread(periodic, NULL), NULL);
	return 0;
}
