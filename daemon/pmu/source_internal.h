/* What the files that make up the set of sources share. */
#pragma once

#include <sys/queue.h>

#include "pmu/source.h"
#include "pmu/tracefs.h"

#define SOURCES_DEVICES "bus/event_source/devices"

struct sources {
	char *sysfs_root;
	VECTOR(struct source *) all;
	LIST_HEAD(, claim) claims;
	struct tracefs tracefs;
};

/* -ENOENT if the folder is not a PMU's. Files that make no sense are passed over. */
int source_read_pmu(int devices_fd, const char *name, struct source **ret);

/* -ENOENT unless resctrl is mounted and monitors the cache. */
int source_read_resctrl(const char *sysfs_root, struct source **ret);

/* Returns whether the PMU has a file that lists its CPUs. */
bool source_read_cpus(struct source *source, int devices_fd);

void source_free(struct source *source);
DEFINE_AUTO(struct source *, source_free)
