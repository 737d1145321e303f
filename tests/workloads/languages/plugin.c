/* A library with one function, named by -DWORK, that uses 300 ms of CPU time. */
#include "../workload.h"

void WORK(void);

void WORK(void)
{
	spin_cpu(300 * MILLISECOND);
}
