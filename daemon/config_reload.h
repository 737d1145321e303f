/*
 * Reads the configuration again at each SIGHUP. That happens on a thread of its own, since a file system or
 * a directory of groups can hang. For the event loop's thread.
 */
#pragma once

#include <systemd/sd-event.h>

#include "base/cleanup.h"
#include "base/error.h"

struct config_reload;

struct reload_observer {
	void (*began)(void);
	/* With NULL, config_current() has the new settings. Otherwise it keeps the old. */
	void (*ended)(void *userdata, const struct error *failure);
	void *userdata;
};

/* `path` is as config_file_read() takes it, and lasts as long as the process. SIGHUP must be blocked. */
int config_reload_new(sd_event *event, const char *path, struct reload_observer observer,
		      struct config_reload **ret);

void config_reload_free(struct config_reload *reload);
DEFINE_AUTO(struct config_reload *, config_reload_free)
