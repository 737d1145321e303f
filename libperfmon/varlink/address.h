/* The address of a Unix socket, from the text that a person gives. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"

#define VARLINK_DEFAULT_DIRECTORY "/run/perfmond"
#define VARLINK_DEFAULT_SOCKET VARLINK_DEFAULT_DIRECTORY "/perfmond.sock"

struct varlink_address {
	union {
		struct sockaddr generic;
		struct sockaddr_un local;
	};
	socklen_t size;
};

/*
 * `text` is a path, or "@name" for the abstract namespace; either may follow Varlink's "unix:" prefix.
 * Returns -EINVAL if it is empty and -ENAMETOOLONG if it does not fit, with `error` filled.
 */
int varlink_address_parse(const char *text, struct varlink_address *ret, struct error *error);

static inline bool varlink_address_is_abstract(const struct varlink_address *address)
{
	return address->local.sun_path[0] == '\0';
}
