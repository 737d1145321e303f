/* What the server offers, as tables. They are constant, and outlive the server. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

struct call;
struct parameters;

/*
 * A handler does one of four things:
 * - returns a negative errno, with `error` filled (if it is not, the errno is worded), which is then sent;
 * - finishes the call with call_reply() and returns 0;
 * - holds it with call_keep() and returns 0;
 * - just returns 0, for an empty reply.
 * `parameters` lasts until it returns.
 */
typedef int method_handler(struct call *call, const struct parameters *parameters, void *userdata,
			   struct error *error);

struct method {
	const char *name; /* without the interface's */
	method_handler *handle;
	const char *const *parameters; /* PARAMETER_NAMES(...), or NULL for none. Others are refused. */
	bool streams;                  /* a call without "more" gets ExpectedMore */
};

struct interface {
	const char *name;
	const char *description; /* the IDL, from embed_file() */
	const struct method *methods;
	size_t method_count;
};
