/*
 * convoy [HOLDERS [HOLD_MS]]: four workers queue for cache_lock, which one refresher, or two in turn, hold
 * across a slow call. A loader waits on a pipe and a pool on a condition variable throughout. Each step says
 * how long each refresher has held the lock so far.
 */
#include <stdatomic.h>

#include "workload.h"

#define WORKERS 4
#define POOL_THREADS 3

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t pool_has_work = PTHREAD_COND_INITIALIZER;
static int config_pipe[2];
static int64_t holders;
static int64_t hold_ns;
static _Atomic int64_t held_ns[2];

FRAME void slow_backend(void)
{
	usleep((useconds_t)(hold_ns / MICROSECOND));
}

/* With two, the lock mostly passes straight from one to the other, while the workers sleep on. */
FRAME void refresh_cache(_Atomic int64_t *total_ns)
{
	pthread_mutex_lock(&cache_lock);
	const int64_t start_ns = now_ns();
	slow_backend();
	*total_ns += now_ns() - start_ns;
	pthread_mutex_unlock(&cache_lock);
}

FRAME void *refresher(void *total_ns)
{
	name_thread(total_ns == &held_ns[0] ? "refresher" : "refresher2");
	for (;;) {
		refresh_cache(total_ns);
		sleep_for(hold_ns / (holders == 1 ? 20 : 2));
	}
	return NULL;
}

FRAME void lookup(void)
{
	pthread_mutex_lock(&cache_lock);
	burn(1000);
	pthread_mutex_unlock(&cache_lock);
}

FRAME void handle_request(void)
{
	lookup();
	sleep_for(MILLISECOND);
}

FRAME void *worker(void *unused)
{
	name_thread("worker");
	for (;;)
		handle_request();
	return unused;
}

FRAME void read_config(void)
{
	char byte;

	require(read(config_pipe[0], &byte, 1) == 1, "read");
}

FRAME void *loader(void *unused)
{
	name_thread("loader");
	read_config();
	return unused;
}

FRAME void *await_work(void *unused)
{
	name_thread("pool");
	pthread_mutex_lock(&pool_lock);
	for (;;)
		pthread_cond_wait(&pool_has_work, &pool_lock);
	return unused;
}

int main(int argc, char **argv)
{
	holders = argument(argc, argv, 1, 1) > 1 ? 2 : 1;
	hold_ns = argument(argc, argv, 2, 100) * MILLISECOND;
	require(pipe(config_pipe) == 0, "pipe");

	start_thread(loader, NULL);
	for (int i = 0; i < POOL_THREADS; i++)
		start_thread(await_work, NULL);
	for (int i = 0; i < holders; i++)
		start_thread(refresher, (void *)&held_ns[i]);
	for (int i = 0; i < WORKERS; i++)
		start_thread(worker, NULL);

	say_ready();
	while (await_step())
		dprintf(STDOUT_FILENO, "{\"refresher\": %f, \"refresher2\": %f}\n", seconds(held_ns[0]),
			seconds(held_ns[1]));
	return 0;
}
