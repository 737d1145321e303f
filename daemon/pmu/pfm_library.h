/*
 * libpfm4, loaded when it is first needed: its tables take 2 MiB and a millisecond of relocation in every
 * process that links it. Only the event loop's thread uses it.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>

#include <perfmon/pfmlib_perf_event.h>

/* Each is the function of that name after "pfm_". */
extern struct pfm_library {
	typeof(pfm_find_event) *find_event;
	typeof(pfm_get_event_attr_info) *get_event_attr_info;
	typeof(pfm_get_event_info) *get_event_info;
	typeof(pfm_get_event_next) *get_event_next;
	typeof(pfm_get_os_event_encoding) *get_os_event_encoding;
	typeof(pfm_get_pmu_info) *get_pmu_info;
	typeof(pfm_initialize) *initialize;
	typeof(pfm_strerror) *strerror;
} pfm;

/* Whether `pfm` may be used. The first call loads and starts the library. */
bool pfm_library_is_ready(void);
