/* Which processes a session's passes watch. After roster_init(), only its PET thread uses it. */
#pragma once

#include "pet/proc/watch.h"

struct roster {
	const struct target *target;
	int proc_fd;
	int last_pid_fd; /* or -1 */
	uint64_t last_pid;
	uint64_t last_pid_changed_ns;
	uint64_t listed_ns;
	uint64_t updated_ns; /* 0 before the first pass, if the target names nobody */

	struct id_map watches;   /* struct watch, by pid */
	struct id_map strangers; /* the set of other pids that were there when /proc was last listed */
};

/* A roster that failed still needs roster_deinit(). */
int roster_init(struct roster *roster, const struct target *target);
void roster_deinit(struct roster *roster);

/* Adds the target's new processes. */
int roster_update(struct roster *roster, uint64_t now_ns, bool force);

/* Has each watch take its pass, and drops those that are over. */
void roster_pass(struct roster *roster, struct watch_context *context);
