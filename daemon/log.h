/*
 * The daemon's log, one line an entry. Any thread may write to it. Control characters and bytes that are not
 * UTF-8 are escaped, so users' text may be passed as an argument; an entry is cut at 1,000 bytes.
 */
#pragma once

#include "base/error.h"

/* syslog's priorities. */
enum log_level {
	LOG_LEVEL_ERROR = 3,
	LOG_LEVEL_WARNING = 4,
	LOG_LEVEL_INFO = 6,
	LOG_LEVEL_DEBUG = 7,
};

/* Drops entries that are less urgent. The default is LOG_LEVEL_INFO. */
void log_set_level(enum log_level level);

/* Leaves errno alone. */
void log_write(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)

/* The cause and the remedy, as one entry. */
void log_failure(enum log_level level, const struct error *error);
