/*
 * known_loop [INSTRUCTIONS]
 *
 * arm64 only. Runs a loop of that many instructions: three quarters in long_loop, and the rest in short_loop.
 */
#include "workload.h"

NO_FRAME void execute(int64_t instructions)
{
	int64_t rounds = instructions / 2;

	__asm__ volatile("1: subs %0, %0, #1\n"
			 "b.gt 1b"
			 : "+r"(rounds)
			 :
			 : "cc");
}

FRAME void long_loop(int64_t instructions)
{
	execute(instructions);
}

FRAME void short_loop(int64_t instructions)
{
	execute(instructions);
}

int main(int argc, char **argv)
{
	int64_t quarter = argument(argc, argv, 1, 200000000) / 4;

	long_loop(3 * quarter);
	short_loop(quarter);
	return 0;
}
