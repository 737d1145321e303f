/*
 * relay
 *
 * Four threads named "runner" pass a baton round, and only the one that has it is ever in carry_baton. The
 * others are blocked in await_baton. "spinner" never blocks. At each step a child sends the process 2,000
 * queued signals, and the main thread prints how many were sent and how many have arrived.
 */
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "workload.h"

#define RUNNERS 4
#define SIGNALS 2000

static sem_t turns[RUNNERS];
static atomic_int started;
static atomic_int received;

FRAME void await_baton(sem_t *turn)
{
	while (sem_wait(turn) < 0)
		continue;
}

/* Far shorter than a look at all four takes, so that a look without a stop finds several here. */
FRAME void carry_baton(void)
{
	sleep_for(10 * MICROSECOND);
}

FRAME void *run(void *own_turn)
{
	sem_t *turn = own_turn;

	name_thread("runner");
	started++;
	for (;;) {
		await_baton(turn);
		carry_baton();
		sem_post(&turns[(turn - turns + 1) % RUNNERS]);
	}
	return NULL;
}

FRAME void *spin(void *unused)
{
	name_thread("spinner");
	started++;
	for (;;)
		burn(1000000);
	return unused;
}

static void count_signal(int signal)
{
	(void)signal;
	received++;
}

static void have_signals_sent(void)
{
	const pid_t parent = getpid(), child = fork();

	require(child >= 0, "fork");
	for (int i = 0; child == 0 && i < SIGNALS; i++) {
		require(sigqueue(parent, SIGRTMIN, (union sigval){ 0 }) == 0, "sigqueue");
		sleep_for(100 * MICROSECOND);
	}
	if (child == 0)
		_exit(0);
	require(waitpid(child, NULL, 0) == child, "waitpid");
}

int main(void)
{
	sigaction(SIGRTMIN, &(struct sigaction){ .sa_handler = count_signal, .sa_flags = SA_RESTART }, NULL);
	for (int i = 0; i < RUNNERS; i++)
		sem_init(&turns[i], 0, i == 0);
	for (int i = 0; i < RUNNERS; i++)
		start_thread(run, &turns[i]);
	start_thread(spin, NULL);
	while (started < RUNNERS + 1)
		sleep_for(MILLISECOND);
	say_ready();

	for (int sent = SIGNALS; await_step(); sent += SIGNALS) {
		have_signals_sent();
		for (int64_t end_ns = now_ns() + 10 * SECOND; received < sent && now_ns() < end_ns;)
			sleep_for(MILLISECOND);
		dprintf(STDOUT_FILENO, "{\"sent\": %d, \"received\": %d}\n", sent, received);
	}
	return 0;
}
