#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "pmu/source_internal.h"
#include "pmu/sysfs.h"

const char *source_kind_name(enum source_kind kind)
{
	static const char *const names[] = {
		[SOURCE_CORE] = "core",         [SOURCE_UNCORE] = "uncore",
		[SOURCE_SOFTWARE] = "software", [SOURCE_TRACEPOINT] = "tracepoint",
		[SOURCE_MSR] = "msr",           [SOURCE_AUX] = "aux",
		[SOURCE_RESCTRL] = "resctrl",   [SOURCE_OTHER] = "other",
	};

	return names[kind];
}

const struct source_attribute *source_find_attribute(const struct source *source, const char *name)
{
	VECTOR_FOREACH(attribute, &source->attributes)
		if (strcasecmp(attribute->name, name) == 0)
			return attribute;
	return NULL;
}

const struct source_event *source_find_event(const struct source *source, const char *name)
{
	VECTOR_FOREACH(event, &source->events)
		if (strcasecmp(event->name, name) == 0)
			return event;
	return NULL;
}

int sources_new(const char *sysfs_root, struct sources **ret)
{
	AUTO(sources_free) struct sources *sources = calloc(1, sizeof(*sources));
	if (!sources)
		return -ENOMEM;

	sources->sysfs_root = strdup(sysfs_root);
	sources->tracefs = (struct tracefs){ .sysfs_root = sources->sysfs_root, .private_fd = -1 };
	if (!sources->sysfs_root)
		return -ENOMEM;
	*ret = MOVE(sources);
	return 0;
}

void sources_free(struct sources *sources)
{
	if (!sources)
		return;

	VECTOR_FOREACH(source, &sources->all)
		source_free(*source);
	VECTOR_DEINIT(&sources->all);
	tracefs_deinit(&sources->tracefs);
	free(sources->sysfs_root);
	free(sources);
}

const char *sources_sysfs_root(const struct sources *sources)
{
	return sources->sysfs_root;
}

struct tracefs *sources_tracefs(struct sources *sources)
{
	return &sources->tracefs;
}

const struct source *sources_at(const struct sources *sources, size_t index)
{
	return index < sources->all.count ? sources->all.items[index] : NULL;
}

const struct source *sources_after(const struct sources *sources, const struct source *source)
{
	return sources_at(sources, source->index + 1);
}

const struct source *sources_of_kind(const struct sources *sources, enum source_kind kind)
{
	SOURCES_FOREACH(source, sources)
		if (source->kind == kind)
			return source;
	return NULL;
}

char *sources_read(const struct sources *sources, const struct source *source, const char *path)
{
	return sysfs_text(AT_FDCWD, "%s/" SOURCES_DEVICES "/%s/%s", sources->sysfs_root, source->name, path);
}

static struct source *find(const struct sources *sources, const char *name)
{
	VECTOR_FOREACH(source, &sources->all)
		if (strcasecmp((*source)->name, name) == 0)
			return *source;
	return NULL;
}

/* Takes `source`. */
static int add(struct sources *sources, struct source *source)
{
	source->index = sources->all.count;
	int r = VECTOR_PUSH(&sources->all, source);
	if (r < 0)
		source_free(source);
	return r;
}

static int refresh_pmus(struct sources *sources)
{
	AUTO(name_list_deinit) struct name_list folders = { 0 };
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/" SOURCES_DEVICES, sources->sysfs_root);
	AUTO(fd_close) int devices_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int r = devices_fd < 0 ? negative_errno() : sysfs_list(devices_fd, ".", &folders);
	if (r < 0)
		return r == -ENOENT ? 0 : r;

	VECTOR_FOREACH(name, &folders.names) {
		struct source *source = find(sources, *name);

		if (source) {
			source_read_cpus(source, devices_fd);
			continue;
		}
		r = source_read_pmu(devices_fd, *name, &source) ?: add(sources, source);
		if (r < 0 && r != -ENOENT)
			return r;
	}
	return 0;
}

int sources_refresh(struct sources *sources)
{
	struct source *resctrl;

	int r = refresh_pmus(sources);
	if (r < 0 || sources_of_kind(sources, SOURCE_RESCTRL))
		return r;

	r = source_read_resctrl(sources->sysfs_root, &resctrl) ?: add(sources, resctrl);
	return r == -ENOENT ? 0 : r;
}

int sources_find(struct sources *sources, const char *name, const struct source **ret, struct error *error)
{
	struct suggestions suggestions = { .typed = name };

	int r = sources_refresh(sources);
	if (r < 0)
		return r;

	const struct source *found = find(sources, name);
	if (found) {
		*ret = found;
		return 0;
	}

	SOURCES_FOREACH(source, sources)
		suggestions_offer(&suggestions, source->name);
	error_fill(error, ERROR_UNKNOWN_SOURCE, "see perfmon-client sources",
		   "this machine has no source \"%s\"", name);
	suggestions_advise(&suggestions, error);
	return -ENOENT;
}
