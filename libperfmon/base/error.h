/* A failure that a person will read: its Varlink name, what happened and what to do about it. */
#pragma once

#include <errno.h>
#include <stdbool.h>

struct error {
	const char *name;   /* a string literal, such as "io.perfmond.profiler.NoSuchProcess" */
	char parameter[64]; /* for InvalidParameter: the parameter's path, such as "target.pids" */
	char cause[512];
	char remedy[256];
};

#define ERROR_INVALID_PARAMETER "org.varlink.service.InvalidParameter"

/* Fills `error`, which may be NULL. `remedy` may be NULL. */
void error_fill(struct error *error, const char *name, const char *remedy, const char *cause_format, ...)
	__attribute__((format(printf, 4, 5)));

void error_fill_invalid(struct error *error, const char *parameter, const char *cause_format, ...)
	__attribute__((format(printf, 3, 4)));

/* For `return error_set(error, -ESRCH, NAME, "remedy", "cause %d", pid);`. Yields the negative errno. */
#define error_set(error, negative_errno, ...) (error_fill(error, __VA_ARGS__), (negative_errno))

/* For `return error_invalid(error, "frequency", "must be at most %d", limit);`. Yields -EINVAL. */
#define error_invalid(error, ...) (error_fill_invalid(error, __VA_ARGS__), -EINVAL)

static inline bool error_is_refusal(int negative_errno)
{
	return negative_errno == -EPERM || negative_errno == -EACCES;
}
