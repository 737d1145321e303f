/* The kernel's tracepoints, by name. The set of sources owns the one of these, for the event loop alone. */
#pragma once

#include "base/error.h"
#include "pmu/sysfs.h"

struct tracefs {
	const char *sysfs_root;
	/* Where tracefs is not mounted: the `events` of a mount that is attached nowhere. -1 until needed. */
	int private_fd;
	struct name_list names;
	uint64_t names_expire_ns;
};

void tracefs_deinit(struct tracefs *tracefs);

/* The error says why the tracepoints are out of reach. */
int tracefs_check(struct tracefs *tracefs, struct error *error);

/* `name` is "system:event", in any letter case. -ENOENT if there is none. */
int tracefs_find(struct tracefs *tracefs, const char *name, uint64_t *ret_id);

/* Every such name, in order, as of a few seconds ago at most. Borrowed until the next call here. */
int tracefs_list(struct tracefs *tracefs, const struct name_list **ret);
