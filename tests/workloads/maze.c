/*
 * maze PATHS
 *
 * Spends 2 ms of CPU in `arrive` under each of PATHS different stacks, at most 65,536, and exits.
 */
#include "workload.h"

#define TURNS 16

FRAME void turn(int64_t path, int turns_left);

FRAME void arrive(void)
{
	spin_cpu(2 * MILLISECOND);
}

FRAME void go_left(int64_t path, int turns_left)
{
	turn(path, turns_left - 1);
}

FRAME void go_right(int64_t path, int turns_left)
{
	turn(path, turns_left - 1);
}

FRAME void turn(int64_t path, int turns_left)
{
	if (turns_left == 0)
		arrive();
	else if (path % 2)
		go_left(path / 2, turns_left);
	else
		go_right(path / 2, turns_left);
}

int main(int argc, char **argv)
{
	say_ready();
	for (int64_t path = argument(argc, argv, 1, 100); path > 0; path--)
		turn(path, TURNS);
	return 0;
}
