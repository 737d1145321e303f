/*
 * ping_pong
 *
 * Two threads, "ping" and "pong", pass a byte to and fro through pipes without pause. Each step prints the
 * round trips so far.
 */
#include <stdatomic.h>

#include "workload.h"

static int there[2], back[2];
static atomic_llong trips;

FRAME void *ping(void *unused)
{
	char byte = 0;

	name_thread("ping");
	for (long long count = 1;; count++) {
		require(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1, "ping");
		atomic_store_explicit(&trips, count, memory_order_relaxed);
	}
	return unused;
}

FRAME void *pong(void *unused)
{
	char byte;

	name_thread("pong");
	for (;;)
		require(read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1, "pong");
	return unused;
}

int main(void)
{
	require(pipe(there) == 0 && pipe(back) == 0, "pipe");
	start_thread(ping, NULL);
	start_thread(pong, NULL);

	say_ready();
	while (await_step())
		dprintf(STDOUT_FILENO, "{\"trips\": %lld}\n", atomic_load(&trips));
	return 0;
}
