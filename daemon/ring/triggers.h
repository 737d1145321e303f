/*
 * The per-CPU events that run the BPF sampler. Sessions that ask for the same event and period share one.
 * The event loop owns the object; the drain's thread dithers the clocks among them.
 */
#pragma once

#include <linux/perf_event.h>

#include "ring/outputs.h"

struct triggers;

int triggers_new(const struct programs *programs, const struct outputs *outputs, struct drain *drain,
		 struct triggers **ret);
void triggers_free(struct triggers *triggers);

/*
 * Has the session sampled on `event` (its type, config words, exclusions and period) in place of what it had.
 * A failure changes nothing.
 */
int triggers_subscribe(struct triggers *triggers, uint32_t slot, const struct perf_event_attr *event);

void triggers_unsubscribe(struct triggers *triggers, uint32_t slot);
