#include "pmu/tracefs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>

#include "pmu/mistakes.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

static int open_private_mount(void)
{
	AUTO(fd_close) int context = fsopen("tracefs", FSOPEN_CLOEXEC);
	if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return negative_errno();

	AUTO(fd_close) int root = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
	const int fd = root < 0 ? -1 : openat(root, "events", FOLDER_FLAGS);
	return fd < 0 ? negative_errno() : fd;
}

int tracefs_open(const char *sysfs_root, struct error *error)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/kernel/tracing/events", sysfs_root);
	int fd = open(path, FOLDER_FLAGS);
	if (fd < 0)
		fd = open_private_mount();
	if (fd >= 0)
		return fd;
	if (fd == -ENODEV || fd == -ENOENT)
		return error_set(error, fd, ERROR_EVENT_UNAVAILABLE,
				 "use a kernel built with CONFIG_EVENT_TRACING",
				 "this kernel has no tracefs, which names the tracepoints");
	return error_set(
		error, fd, ERROR_EVENT_UNAVAILABLE,
		"run perfmond as root, or mount tracefs on /sys/kernel/tracing and let it read there",
		"the daemon can neither read nor mount tracefs, which names the tracepoints: %s",
		strerror(-fd));
}

int tracefs_find(int events_fd, const char *name, uint64_t *ret_id)
{
	AUTO(name_list_deinit) struct name_list systems = { 0 };
	AUTO(name_list_deinit) struct name_list events = { 0 };
	const char *colon = strchr(name, ':');
	char path[PATH_MAX];

	if (!colon || sysfs_list(events_fd, ".", &systems) < 0)
		return -ENOENT;

	/* Only names that the folders list become part of a path. */
	snprintf(path, sizeof(path), "%.*s", (int)(colon - name), name);
	const char *system = name_list_find(&systems, path);
	if (!system || sysfs_list(events_fd, system, &events) < 0)
		return -ENOENT;
	const char *event = name_list_find(&events, colon + 1);
	if (!event)
		return -ENOENT;

	snprintf(path, sizeof(path), "%s/%s/id", system, event);
	return sysfs_number(events_fd, path, ret_id) ? 0 : -ENOENT;
}

int tracefs_list(int events_fd, struct name_list *list)
{
	AUTO(name_list_deinit) struct name_list systems = { 0 };

	int r = sysfs_list(events_fd, ".", &systems);
	if (r < 0)
		return r;

	VECTOR_FOREACH(system, &systems.names) {
		AUTO(name_list_deinit) struct name_list events = { 0 };

		r = sysfs_list(events_fd, *system, &events);
		if (r < 0 && r != -ENOTDIR && r != -ENOENT)
			return r;

		VECTOR_FOREACH(event, &events.names) {
			char *name;

			if (strcmp(*event, "enable") == 0 || strcmp(*event, "filter") == 0)
				continue;
			if (VECTOR_RESERVE(&list->names, 1) < 0 ||
			    asprintf(&name, "%s:%s", *system, *event) < 0)
				return -ENOMEM;
			list->names.items[list->names.count++] = name;
		}
	}
	return 0;
}
