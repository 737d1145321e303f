/*
 * return_address
 *
 * arm64 only. Prints how many of the return addresses that its calls saved on the stack bear a signature.
 * One alone would not tell, since a signature can be zero.
 */
#include "workload.h"

#define DEPTH 16
#define ADDRESS_BITS 48

FRAME int count_signed(int depth) /* NOLINT(misc-no-recursion) */
{
	const volatile uint64_t *frame_record = __builtin_frame_address(0);

	return (depth > 1 ? count_signed(depth - 1) : 0) + (frame_record[1] >> ADDRESS_BITS != 0);
}

int main(void)
{
	printf("{\"signed\": %d}\n", count_signed(DEPTH));
	return 0;
}
