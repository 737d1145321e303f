/* When a subscriber's next pass is due. Plain arithmetic, used by one thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/random.h"

/* The thread parks for at least this long between timed passes. */
#define SCHEDULE_MIN_REST_NS UINT64_C(1000000)

struct schedule {
	uint64_t period_ns;
	uint64_t due_ns;
};

struct schedule_slip {
	bool overrun;        /* the pass took longer than the period */
	uint64_t late_ticks; /* that went by without a pass */
};

/*
 * Moves on after a timed pass. The step is anywhere from half to one and a half periods, so that a tick's
 * phase in any periodic work is independent of the last one's. Missed ticks are counted, not made up.
 */
struct schedule_slip schedule_advance(struct schedule *schedule, uint64_t pass_start_ns, uint64_t pass_end_ns,
				      struct random *random);
