/*
 * Time is accounted, stacks are sampled. An account splits each thread's recorded life into running, runnable
 * and blocked by the kernel's sums, and spreads each part over the stacks that were seen in that state. It
 * holds no pointer into its profile, and is read-only once built.
 */
#pragma once

#include "profile/profile.h"

/* Stacks with relative weights: `count` entries of the account's `shares`, from `first`. */
struct account_evidence {
	uint32_t first;
	uint32_t count;
};

struct account_share {
	int32_t stack;
	uint64_t cumulative_weight; /* of this one and those before it in its evidence */
};

/* A thread's nanoseconds in one state; in an event profile, its count, as running. Many parts may borrow the
 * same evidence. */
struct account_part {
	uint64_t amount;
	struct account_evidence
		evidence; /* empty if the part is 0, or is not weighed in this kind of profile */
};

struct account_thread {
	uint64_t ns[PROFILE_LIVE_STATES];
	struct account_part parts[PROFILE_LIVE_STATES];
};

/* What to account. A zeroed filter takes all of the first event. */
struct account_filter {
	uint32_t event; /* with the others of its name, as on a hybrid CPU */
};

struct account {
	struct account_filter filter;
	struct account_thread *threads; /* one for each of the profile's */
	size_t thread_count;
	VECTOR(struct account_share) shares;
};

struct account_weight {
	uint32_t group;
	enum profile_state state;
	int32_t stack;
	uint64_t amount;
};

struct account_weights {
	struct account_weight *items;
	size_t count;
	size_t capacity;
};

/* May reorder the profile's spans, so that each thread's are in time order. `filter` may be NULL. Returns 0
 * or -ENOMEM. */
int account_build(struct account *account, struct profile *profile, const struct account_filter *filter);

void account_deinit(struct account *account);
DEFINE_AUTO_VALUE(struct account, account_deinit)

/* The amount of the part's stack number `index`. Over all indices these add up to `part->amount` exactly. */
uint64_t account_part_stack(const struct account *account, const struct account_part *part, size_t index,
			    int32_t *ret_stack);

/*
 * Appends the weighted stacks of groups of threads, in the order of the groups. `groups` has an entry for
 * each thread, PROFILE_NONE to leave it out. A stack may occur more than once. Returns 0 or -ENOMEM.
 */
int account_weigh(const struct account *account, const uint32_t *groups, struct account_weights *weights);

static inline void account_weights_deinit(struct account_weights *weights)
{
	VECTOR_DEINIT(weights);
}
DEFINE_AUTO_VALUE(struct account_weights, account_weights_deinit)
