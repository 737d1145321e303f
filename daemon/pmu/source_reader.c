/* Builds one source from its files. */
#include <fcntl.h>
#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "pmu/source_internal.h"
#include "pmu/sysfs.h"

/* The first that matches counts. Any other PMU is known by the file that lists its CPUs. */
static const struct known_pmu {
	const char *pattern;
	enum source_kind kind;
	bool counts_only;
	bool monitors_cache;
} known_pmus[] = {
	{ "cpu", SOURCE_CORE, false, false },
	{ "software", SOURCE_SOFTWARE, false, false },
	{ "tracepoint", SOURCE_TRACEPOINT, false, false },
	{ "msr", SOURCE_MSR, true, false },
	{ "arm_spe*", SOURCE_AUX, false, false },
	{ "cs_etm", SOURCE_AUX, false, false },
	{ "intel_pt", SOURCE_AUX, false, false },
	{ "intel_bts", SOURCE_AUX, false, false },
	{ "intel_cmt", SOURCE_OTHER, true, true },
	{ "intel_cqm", SOURCE_OTHER, true, true },
};

static void event_deinit(struct source_event *event)
{
	free(event->name);
	free(event->terms);
	free(event->unit);
}

void source_free(struct source *source)
{
	if (!source)
		return;

	VECTOR_FOREACH(attribute, &source->attributes) {
		free(attribute->name);
		free(attribute->bits);
	}
	VECTOR_FOREACH(event, &source->events)
		event_deinit(event);
	VECTOR_DEINIT(&source->attributes);
	VECTOR_DEINIT(&source->events);
	cpu_list_deinit(&source->cpus);
	free(source->name);
	free(source);
}

bool source_read_cpus(struct source *source, int devices_fd)
{
	AUTO(free)
	char *text = sysfs_text(devices_fd, "%s/cpumask", source->name)
			     ?: sysfs_text(devices_fd, "%s/cpus", source->name);
	struct cpu_list cpus;

	/* With all of its CPUs offline the file is empty, which must not come to mean every CPU. */
	if (text && *text && cpu_list_parse(text, &cpus) == 0) {
		cpu_list_deinit(&source->cpus);
		source->cpus = cpus;
	}
	return text != NULL;
}

static void classify(struct source *source, int folder_fd, bool lists_cpus)
{
	source->follows_tasks = true;
	for (const struct known_pmu *known = known_pmus; known < known_pmus + ARRAY_LENGTH(known_pmus);
	     known++) {
		if (fnmatch(known->pattern, source->name, 0) != 0)
			continue;
		source->kind = known->kind;
		source->counts_only = known->counts_only;
		source->monitors_cache = known->monitors_cache;
		return;
	}

	if (!lists_cpus) {
		source->kind = SOURCE_OTHER;
	} else if (faccessat(folder_fd, "cpumask", F_OK, 0) < 0) {
		source->kind = SOURCE_CORE;
	} else {
		source->kind = SOURCE_UNCORE;
		source->follows_tasks = false;
		source->counts_only = true;
	}
}

static int read_attributes(struct source *source, int folder_fd)
{
	AUTO(name_list_deinit) struct name_list files = { 0 };

	int r = sysfs_list(folder_fd, "format", &files);
	if (r < 0)
		return r == -ENOENT ? 0 : r;

	VECTOR_FOREACH(name, &files.names) {
		AUTO(free) char *bits = sysfs_text(folder_fd, "format/%s", *name);
		struct field field;

		if (!bits || !field_parse(bits, &field))
			continue;
		if (VECTOR_PUSH(&source->attributes,
				(struct source_attribute){ MOVE(*name), MOVE(bits), field }) < 0)
			return -ENOMEM;
	}
	return 0;
}

static bool read_flag(int folder_fd, const char *event, const char *suffix)
{
	AUTO(free) char *text = sysfs_text(folder_fd, "events/%s.%s", event, suffix);

	return text && strcmp(text, "0") != 0;
}

/* 0 if the file is there but holds no usable factor. */
static double read_scale(int folder_fd, const char *event)
{
	AUTO(free) char *text = sysfs_text(folder_fd, "events/%s.scale", event);
	char *end;

	if (!text)
		return 1;
	const double scale = strtod(text, &end);
	return *end == '\0' && isfinite(scale) && scale > 0 ? scale : 0;
}

static bool describes_another_file(const char *name)
{
	static const char *const suffixes[] = { ".scale", ".unit", ".per-pkg", ".snapshot" };
	const char *suffix = strrchr(name, '.');

	for (size_t i = 0; suffix && i < ARRAY_LENGTH(suffixes); i++)
		if (strcmp(suffix, suffixes[i]) == 0)
			return true;
	return false;
}

/* Takes the event's strings. */
static int add_event(struct source *source, struct source_event event)
{
	if (event.name && event.terms && VECTOR_PUSH(&source->events, event) == 0)
		return 0;
	event_deinit(&event);
	return -ENOMEM;
}

static int read_events(struct source *source, int folder_fd)
{
	AUTO(name_list_deinit) struct name_list files = { 0 };

	int r = sysfs_list(folder_fd, "events", &files);
	if (r < 0)
		return r == -ENOENT ? 0 : r;

	VECTOR_FOREACH(name, &files.names) {
		if (describes_another_file(*name))
			continue;

		AUTO(free) char *terms = sysfs_text(folder_fd, "events/%s", *name);
		const double scale = read_scale(folder_fd, *name);
		if (!terms || scale == 0)
			continue;

		r = add_event(source, (struct source_event){
					      .name = strdup(*name),
					      .terms = MOVE(terms),
					      .unit = sysfs_text(folder_fd, "events/%s.unit", *name),
					      .scale = scale,
					      .per_package = read_flag(folder_fd, *name, "per-pkg"),
					      .snapshot = read_flag(folder_fd, *name, "snapshot"),
				      });
		if (r < 0)
			return r;
	}
	return 0;
}

int source_read_pmu(int devices_fd, const char *name, struct source **ret)
{
	AUTO(fd_close) int folder_fd = openat(devices_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	uint64_t type;

	if (folder_fd < 0 || !sysfs_number(folder_fd, "type", &type) || type > UINT32_MAX)
		return -ENOENT;

	AUTO(source_free) struct source *source = calloc(1, sizeof(*source));
	if (!source)
		return -ENOMEM;
	source->name = strdup(name);
	if (!source->name)
		return -ENOMEM;

	source->type = (uint32_t)type;
	classify(source, folder_fd, source_read_cpus(source, devices_fd));
	int r = read_attributes(source, folder_fd) ?: read_events(source, folder_fd);
	if (r < 0)
		return r;

	*ret = MOVE(source);
	return 0;
}

int source_read_resctrl(const char *sysfs_root, struct source **ret)
{
	static const char *const features[][2] = {
		[SOURCE_LLC_OCCUPANCY] = { "llc_occupancy", "config=1" },
		[SOURCE_MBM_TOTAL_BYTES] = { "mbm_total_bytes", "config=2" },
		[SOURCE_MBM_LOCAL_BYTES] = { "mbm_local_bytes", "config=3" },
	};
	AUTO(free) char *text = sysfs_text(AT_FDCWD, "%s/fs/resctrl/info/L3_MON/mon_features", sysfs_root);
	if (!text)
		return -ENOENT;

	AUTO(source_free) struct source *source = calloc(1, sizeof(*source));
	if (!source)
		return -ENOMEM;
	*source = (struct source){ .name = strdup("resctrl"),
				   .kind = SOURCE_RESCTRL,
				   .type = UINT32_MAX,
				   .follows_tasks = true,
				   .counts_only = true,
				   .monitors_cache = true };
	if (!source->name)
		return -ENOMEM;

	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		for (size_t i = SOURCE_LLC_OCCUPANCY; i < ARRAY_LENGTH(features); i++) {
			if (strcmp(line, features[i][0]) != 0)
				continue;

			int r = add_event(source,
					  (struct source_event){ .name = strdup(line),
								 .terms = strdup(features[i][1]),
								 .unit = strdup("bytes"),
								 .scale = 1,
								 .snapshot = i == SOURCE_LLC_OCCUPANCY });
			if (r < 0)
				return r;
		}
	}
	*ret = MOVE(source);
	return 0;
}
