/* Every event that has a name on this machine. Only the event loop uses this. */
#pragma once

#include <linux/perf_event.h>

#include "pmu/source.h"

/* Borrowed, for the length of one visit. What does not apply, or is not known, is NULL. */
struct listed_event {
	const char *name; /* as event_list_parse() takes it */
	const struct source *source;
	const char *alias;
	const char *description;
	const char *unit;
	const struct source_event *in_sysfs;
	const struct perf_event_attr *generic; /* its type and config, if the kernel numbers it itself */
	bool vetted;
};

/* Asks the kernel whether the PMU lacks a generic hardware event. False if it will not say. */
bool event_is_absent(const struct sources *sources, const struct listed_event *event);

struct event_visitor {
	int (*visit)(const struct listed_event *event, void *userdata); /* an error ends the walk */
	void *userdata;
};

/* `only` is a source, or NULL for all. */
int event_catalog_walk(struct sources *sources, const struct source *only, struct event_visitor visitor);

/* Its parts. With a NULL source, the first walks the hardware names whatever the machine has. */
int event_walk_generic(const struct source *source, struct event_visitor visitor);
int event_walk_pfm(const struct sources *sources, const struct source *source, struct event_visitor visitor);

/* What libpfm4 knows of the PMU behind a source. */
struct pmu_model {
	const char *description;
	int counters; /* -1 if unknown, as is the next */
	int fixed_counters;
};

/* False if it does not know the PMU. */
bool event_pfm_model(const struct sources *sources, const struct source *source, struct pmu_model *ret);
