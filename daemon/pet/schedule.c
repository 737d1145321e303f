#include "pet/schedule.h"

#include "base/arithmetic.h"

struct schedule_slip schedule_advance(struct schedule *schedule, uint64_t pass_start_ns, uint64_t pass_end_ns,
				      struct random *random)
{
	const uint64_t period_ns = max_u64(schedule->period_ns, SCHEDULE_MIN_REST_NS);
	const struct schedule_slip slip = {
		.overrun = pass_end_ns - pass_start_ns > period_ns,
		.late_ticks = saturating_sub(pass_end_ns, schedule->due_ns) / period_ns,
	};

	if (slip.overrun || slip.late_ticks)
		schedule->due_ns = pass_end_ns + period_ns;
	else
		schedule->due_ns += random_between(random, period_ns / 2, period_ns + period_ns / 2);
	schedule->due_ns = max_u64(schedule->due_ns, pass_end_ns + SCHEDULE_MIN_REST_NS);
	return slip;
}
