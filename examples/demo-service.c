/*
 * A small service with a flaw that a CPU profile cannot show.
 *
 * "listener" queues requests, and four "worker" threads parse each one and update a shared table. "journal"
 * flushes the table to slow storage, and holds the table's lock while it waits. A CPU profile blames
 * parse_request. A wall profile shows that the workers lose far more time in update_table, waiting for
 * flush_journal.
 *
 * demo-service [SECONDS]
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORKERS 4
#define TABLE_SLOTS 1024

/* A service of real size would have these in files of their own, where the compiler could not merge them. */
#define STAGE __attribute__((noinline))

static atomic_bool stopping;
static int queue[2];

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t table[TABLE_SLOTS];
static uint64_t requests_served;
static uint64_t journal_checksum;

static uint64_t scramble(uint64_t value, int rounds)
{
	for (int i = 0; i < rounds; i++)
		value = (value ^ (value >> 29)) * 0x9e3779b97f4a7c15 + 1;
	return value;
}

STAGE bool next_request(uint64_t *request)
{
	return read(queue[0], request, sizeof(*request)) == sizeof(*request);
}

STAGE uint64_t parse_request(uint64_t request)
{
	return scramble(request, 600000);
}

STAGE void update_table(uint64_t key)
{
	pthread_mutex_lock(&table_lock);
	table[key % TABLE_SLOTS]++;
	requests_served++;
	pthread_mutex_unlock(&table_lock);
}

STAGE void *serve_requests(void *unused)
{
	uint64_t request;

	while (next_request(&request))
		update_table(parse_request(request));
	return unused;
}

STAGE void *accept_requests(void *unused)
{
	for (uint64_t request = 0; !stopping; request++) {
		if (write(queue[1], &request, sizeof(request)) < 0)
			break;
		usleep(2500);
	}
	close(queue[1]);
	return unused;
}

STAGE void compress_table(void)
{
	for (int i = 0; i < TABLE_SLOTS; i++)
		journal_checksum = scramble(journal_checksum ^ table[i], 5000);
}

STAGE void wait_for_storage(void)
{
	usleep(110000);
}

STAGE void flush_journal(void)
{
	pthread_mutex_lock(&table_lock);
	compress_table();
	wait_for_storage();
	pthread_mutex_unlock(&table_lock);
}

STAGE void *keep_journal(void *unused)
{
	while (!stopping) {
		usleep(80000);
		flush_journal();
	}
	return unused;
}

static pthread_t start_thread(const char *name, void *(*function)(void *))
{
	pthread_t thread;
	int error = pthread_create(&thread, NULL, function, NULL);

	if (error) {
		fprintf(stderr, "demo-service: cannot start a thread: %s\n", strerror(error));
		exit(1);
	}
	pthread_setname_np(thread, name);
	return thread;
}

int main(int argc, char **argv)
{
	unsigned seconds = argc > 1 ? (unsigned)strtoul(argv[1], NULL, 10) : 3;
	pthread_t threads[WORKERS + 2];

	if (pipe(queue) < 0) {
		perror("demo-service: pipe");
		return 1;
	}
	for (int i = 0; i < WORKERS; i++)
		threads[i] = start_thread("worker", serve_requests);
	threads[WORKERS] = start_thread("listener", accept_requests);
	threads[WORKERS + 1] = start_thread("journal", keep_journal);

	sleep(seconds);
	stopping = true;
	for (int i = 0; i < WORKERS + 2; i++)
		pthread_join(threads[i], NULL);
	fprintf(stderr, "demo-service: served %llu requests, journal checksum %016llx\n",
		(unsigned long long)requests_served, (unsigned long long)journal_checksum);
	return 0;
}
