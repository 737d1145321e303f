/*
 * crowd THREADS [ACTIVE [QUEUE]]
 *
 * Besides the main one, THREADS threads. ACTIVE of them, named "active", do a little work 200 times a second;
 * the others, named "idle", never wake; with QUEUE they wait for one mutex. At each step, THREADS more, named
 * "passing", come and go in batches.
 */
#include <semaphore.h>

#include "workload.h"

#define BATCH 50

static sem_t started;
static bool is_queueing;
static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER;

FRAME void *stay_idle(void *unused)
{
	name_thread("idle");
	sem_post(&started);
	if (is_queueing)
		pthread_mutex_lock(&queue);
	for (;;)
		pause();
	return unused;
}

FRAME void *stay_active(void *unused)
{
	name_thread("active");
	sem_post(&started);
	for (;;) {
		spin_until(now_ns() + 50 * MICROSECOND);
		sleep_for(5 * MILLISECOND);
	}
	return unused;
}

FRAME void *pass_by(void *unused)
{
	name_thread("passing");
	sleep_for(25 * MILLISECOND);
	return unused;
}

static void come_and_go(int64_t count)
{
	pthread_t batch[BATCH];

	for (int64_t left = count; left > 0; left -= BATCH) {
		int64_t size = left < BATCH ? left : BATCH;

		for (int i = 0; i < size; i++)
			batch[i] = start_thread(pass_by, NULL);
		for (int i = 0; i < size; i++)
			pthread_join(batch[i], NULL);
	}
}

int main(int argc, char **argv)
{
	int64_t count = argument(argc, argv, 1, 1000), active = argument(argc, argv, 2, 0);

	is_queueing = argument(argc, argv, 3, 0);
	if (is_queueing)
		pthread_mutex_lock(&queue);
	sem_init(&started, 0, 0);
	for (int64_t i = 0; i < count; i++)
		start_thread(i < active ? stay_active : stay_idle, NULL);
	for (int64_t i = 0; i < count; i++)
		sem_wait(&started);

	say_ready();
	while (await_step()) {
		come_and_go(count);
		dprintf(STDOUT_FILENO, "{\"passed\": %lld}\n", (long long)count);
	}
	return 0;
}
