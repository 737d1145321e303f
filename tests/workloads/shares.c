/*
 * shares [MILLISECONDS]
 *
 * At its first step, starts three threads that each spin, sleep and block in their own proportions. Each
 * prints how long it really spent in spin_phase, sleep_phase and block_phase, and the kernel's account.
 */
#include <semaphore.h>

#include "workload.h"

#define ROUNDS 2

enum phase {
	SPIN,
	SLEEP,
	BLOCK,
	PHASES,
};

struct plan {
	const char *name;
	int percent[PHASES];
};

static int64_t duration_ns;

FRAME void spin_phase(int64_t ns)
{
	spin_until(now_ns() + ns);
}

FRAME void sleep_phase(int64_t ns)
{
	sleep_for(ns);
}

FRAME void block_phase(int64_t ns)
{
	struct timespec deadline = to_timespec(now_ns() + ns);
	sem_t never_posted;

	sem_init(&never_posted, 0, 0);
	while (sem_clockwait(&never_posted, CLOCK_MONOTONIC, &deadline) < 0 && errno == EINTR)
		continue;
}

FRAME void *follow_plan(void *context)
{
	static void (*const phases[PHASES])(int64_t) = { spin_phase, sleep_phase, block_phase };
	const struct plan *plan = context;
	int64_t spent_ns[PHASES] = { 0 };
	/* Its life began before its first instruction, by the time it waited for a CPU. */
	int64_t born_ns = now_ns() - own_schedstat().runnable_ns;

	name_thread(plan->name);
	for (int step = 0; step < ROUNDS * PHASES; step++) {
		int phase = step % PHASES;
		int64_t start_ns = now_ns();

		phases[phase](duration_ns / ROUNDS * plan->percent[phase] / 100);
		spent_ns[phase] += now_ns() - start_ns;
	}

	struct schedstat account = own_schedstat();
	dprintf(STDOUT_FILENO,
		"{\"name\": \"%s\", \"tid\": %d, \"lifetime\": %f, \"running\": %f, \"runnable\": %f, "
		"\"phases\": {\"spin_phase\": %f, \"sleep_phase\": %f, \"block_phase\": %f}}\n",
		plan->name, gettid(), seconds(now_ns() - born_ns), seconds(account.running_ns),
		seconds(account.runnable_ns), seconds(spent_ns[SPIN]), seconds(spent_ns[SLEEP]),
		seconds(spent_ns[BLOCK]));
	return NULL;
}

int main(int argc, char **argv)
{
	static struct plan plans[] = {
		{ "busy", { 60, 25, 15 } },
		{ "sleepy", { 15, 60, 25 } },
		{ "waiting", { 10, 20, 70 } },
	};
	pthread_t threads[3];

	duration_ns = argument(argc, argv, 1, 2000) * MILLISECOND;
	say_ready();
	await_step();
	for (int i = 0; i < 3; i++)
		threads[i] = start_thread(follow_plan, &plans[i]);
	for (int i = 0; i < 3; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
