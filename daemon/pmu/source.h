/*
 * The machine's PMUs, as sysfs describes them. The daemon's start-up owns the set, and only the event loop's
 * thread may touch it. A source lives as long as the set.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "pmu/cpus.h"

enum source_kind {
	SOURCE_CORE,
	SOURCE_UNCORE,
	SOURCE_SOFTWARE,
	SOURCE_TRACEPOINT,
	SOURCE_MSR,
	SOURCE_AUX,     /* writes to an AUX ring, as Arm SPE does */
	SOURCE_RESCTRL, /* no PMU: its events are read from files */
	SOURCE_OTHER,
};

struct source {
	char *name;
	enum source_kind kind;
	uint32_t type;
	/* From `cpumask` or `cpus`: the only CPUs to open it on. Empty for all. */
	struct cpu_list cpus;
	bool follows_tasks; /* false if it can only count a whole CPU or package */
};

struct sources;

/* `sysfs_root` is "/sys", or what stands for it. Nothing is read until it is needed. */
int sources_new(const char *sysfs_root, struct sources **ret);
void sources_free(struct sources *sources);
DEFINE_AUTO(struct sources *, sources_free)

const char *sources_sysfs_root(const struct sources *sources);

/* By name, in any letter case. The error suggests the nearest. */
int sources_find(struct sources *sources, const char *name, const struct source **ret, struct error *error);
