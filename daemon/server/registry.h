/* The interfaces that a server offers, and the way from a request to its handler. A zeroed one is empty. */
#pragma once

#include "base/vector.h"
#include "server/interface.h"
#include "server/request.h"

struct offer {
	const struct interface *interface;
	void *userdata;
};

struct registry {
	VECTOR(struct offer) offers;
};

void registry_deinit(struct registry *registry);
int registry_add(struct registry *registry, const struct interface *interface, void *userdata);

/* `name` has `length` bytes. NULL, with InterfaceNotFound, if there is none. */
const struct offer *registry_find(const struct registry *registry, const char *name, size_t length,
				  struct error *error);

/* Returns what the handler does, or refuses the request in the same manner. */
int registry_dispatch(const struct registry *registry, const struct request *request, struct call *call,
		      struct error *error);
