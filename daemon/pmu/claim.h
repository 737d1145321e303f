/*
 * Who is using which source. Any number of clients share a source, unless one has taken it exclusively. A
 * claim lives inside the object that uses the source. Only the event loop's thread may touch it.
 */
#pragma once

#include "pmu/event.h"

/* A client. Its own claims never conflict. */
struct claimant {
	const void *connection; /* only compared */
	uint32_t uid;
	uint32_t pid;
	bool privileged;
};

struct claim;

/* -EBUSY, with an error that names the holder only to the same user and to the privileged. */
int claim_new(struct sources *sources, const struct source *source, struct claimant claimant, bool exclusive,
	      struct claim **ret, struct error *error);

/* One shared claim on every source of the list. */
int claim_new_for_events(struct sources *sources, const struct event_list *list, struct claimant claimant,
			 struct claim **ret, struct error *error);

void claim_free(struct claim *claim);
DEFINE_AUTO(struct claim *, claim_free)

/* NULL unless the source has been taken exclusively. */
const struct claimant *claim_exclusive_holder(const struct sources *sources, const struct source *source);
