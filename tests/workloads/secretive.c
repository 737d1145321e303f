/*
 * secretive
 *
 * At its first step it works in public_work, makes itself non-dumpable and says so. From then on, until the
 * input ends, it is only ever in secret_work and secret_wait.
 */
#include "workload.h"

FRAME void public_work(void)
{
	spin_cpu(300 * MILLISECOND);
}

FRAME void secret_work(void)
{
	spin_cpu(300 * MILLISECOND);
}

FRAME void secret_wait(void)
{
	dprintf(STDOUT_FILENO, "{\"dumpable\": false}\n");
	await_end();
}

int main(void)
{
	say_ready();
	await_step();
	public_work();
	require(prctl(PR_SET_DUMPABLE, 0) == 0, "prctl");
	secret_work();
	secret_wait();
	return 0;
}
