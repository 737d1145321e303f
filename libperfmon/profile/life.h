/* Splits each thread's recorded life into running, runnable and blocked time. For account.c. */
#pragma once

#include "profile/account.h"

/* Puts each thread's spans in time order, and says how long each lasts. The caller frees the array. */
int life_measure_spans(struct profile *profile, uint64_t **ret_lengths_ns);

/* Sets the `ns` of every part of `threads`. Returns 0 or -ENOMEM. */
int life_split(const struct profile *profile, const uint64_t *span_lengths_ns,
	       struct account_thread *threads);
