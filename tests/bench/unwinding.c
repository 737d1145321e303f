/* Prints the nanoseconds that a frame takes our unwinder, then libdw's: the best of alternating rounds. */
#include <stdio.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "own_stack.h"

#define DEPTH 8
#define ROUNDS 15
#define WALKS 1000

static struct own_stack taken;

/* Recursing through qsort gives a stack that crosses modules, with frames that save many registers. */
static int descend(const void *left, const void *right)
{
	int depth = *(const int *)left;
	int pair[] = { depth - 1, depth - 1 };

	if (depth > 0)
		qsort(pair, 2, sizeof(pair[0]), descend);
	else
		own_stack_take(&taken);
	return depth - *(const int *)right;
}

int main(void)
{
	static struct user_stack walked;
	static uint64_t addresses[UNWIND_MAX_FRAMES];
	struct address_space space;
	uint64_t ours_ns = UINT64_MAX;
	uint64_t peer_ns = UINT64_MAX;
	size_t peer_count = 0;

	own_space_init(&space);
	taken.input.space = &space;
	descend(&(int){ DEPTH }, &(int){ DEPTH });

	Dwfl *libdw = own_stack_attach_libdw(&taken);
	for (int round = 0; round < ROUNDS; round++) {
		uint64_t start_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
		for (int walk = 0; walk < WALKS; walk++)
			unwind(&taken.input, &walked);

		uint64_t middle_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
		for (int walk = 0; walk < WALKS; walk++)
			peer_count = own_stack_walk_with_libdw(libdw, addresses);

		peer_ns = min_u64(peer_ns, clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - middle_ns);
		ours_ns = min_u64(ours_ns, middle_ns - start_ns);
	}
	dwfl_end(libdw);
	own_space_deinit(&space);

	if (!walked.is_whole || walked.count != peer_count) {
		fprintf(stderr, "The unwinders disagree: %zu frames against %zu.\n", walked.count,
			peer_count);
		return 1;
	}
	printf("%f %f\n", (double)ours_ns / WALKS / (double)peer_count,
	       (double)peer_ns / WALKS / (double)peer_count);
	return 0;
}
