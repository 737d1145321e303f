/* The kernel's tracepoints, by name. */
#pragma once

#include "base/error.h"
#include "pmu/sysfs.h"

/*
 * A descriptor of tracefs's `events` folder. Where tracefs is not mounted, it is that of a mount which is
 * attached nowhere and ends with the descriptor. The error says why there is none.
 */
int tracefs_open(const char *sysfs_root, struct error *error);

/* `name` is "system:event", in any letter case. -ENOENT if there is none. */
int tracefs_find(int events_fd, const char *name, uint64_t *ret_id);

/* Appends every such name, in order. */
int tracefs_list(int events_fd, struct name_list *list);
