/* Runs one recording: starts the session and the command, saves the stream, and prints the short report. */
#pragma once

#include <libperfmon/session.h>

#include "cli/cli.h"

/* `command` is NULL if `options` name the target. Returns the exit status. */
int recorder_run(const struct invocation *invocation, struct perfmon_session_options options, char **command,
		 const char *path);
