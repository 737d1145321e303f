/*
 * The log's record of who profiled or counted what, and who was refused. Each user has an allowance of
 * entries; what goes past it is counted, and the count is logged. For the event loop's thread.
 */
#pragma once

#include <systemd/sd-event.h>

#include "base/error.h"
#include "server/peer.h"

#define AUDIT_WINDOW_SECONDS 10
/* In one window, of accesses and of refusals each. */
#define AUDIT_ENTRIES_PER_USER 100
/* Further users share one allowance. Root always has its own. */
#define AUDIT_MAX_USERS 32

enum audit_action {
	AUDIT_RECORD,
	AUDIT_SNAPSHOT,
	AUDIT_COUNT,
};

struct audit_access {
	enum audit_action action;
	const char *target;  /* in words */
	pid_t first_task;    /* whose name is added, or 0 */
	const char *measure; /* a kind of profile, or events */
	bool suspends;
};

/* Nothing is recorded before the one or after the other, which logs the counts that are left. */
int audit_start(sd_event *event);
void audit_stop(void);

void audit_access(const struct peer *peer, const struct audit_access *access);

/* Does nothing unless the error denies access or enforces a limit. */
void audit_failure(const struct peer *peer, const struct error *error);
