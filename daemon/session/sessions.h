/* All sessions, and what they share. The daemon's start-up owns it; only the event loop may touch it. */
#pragma once

#include <sys/queue.h>

#include "pmu/source.h"
#include "session/engine.h"
#include "session/workers.h"

/* Sessions in any state. Root and the group perfmon are held only to the first. */
#define SESSIONS_MAX 256
#define SESSIONS_MAX_PER_USER 32
/* Of SESSION_SLOTS, and of SESSIONS_MAX. */
#define SESSIONS_KEPT_FOR_PRIVILEGED 8

/* A session's place in the set, embedded in it. */
struct session_member {
	const struct viewer *viewer;
	struct cpu_buffers *buffers; /* or NULL */
	sd_event_source *review;     /* enabled to have the session look at what has changed */
	LIST_ENTRY(session_member) neighbours;
};

struct sessions {
	sd_event *event;
	struct sources *sources; /* borrowed */
	struct engine *engine;
	struct workers *workers;
	sd_event_source *bell;
	LIST_HEAD(, session_member) members;
	uint32_t last_id;
};

int sessions_new(sd_event *event, struct sources *sources, bool use_bpf, struct sessions **ret,
		 struct error *error);

/* Every session has been released. This runs the loop until they have gone, which their passes' deadlines
 * bound. */
void sessions_free(struct sessions *sessions);
DEFINE_AUTO(struct sessions *, sessions_free)

/* Checks the limits, and adds the member. */
int sessions_admit(struct sessions *sessions, struct session_member *member, const struct viewer *viewer,
		   struct error *error);

int sessions_take_slot(struct sessions *sessions, const struct viewer *viewer, uint32_t *ret_slot,
		       struct error *error);
