/* The daemon's listening socket. It changes the umask while it binds, so it is made before any thread. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

struct listener;

/*
 * Listens on a path or "@name", for every user. A socket that nothing listens on is replaced; a live one, or
 * any other kind of file, is refused.
 */
int listener_bind(const char *address, struct listener **ret, struct error *error);

/* Takes the socket passed by LISTEN_FDS and LISTEN_PID. Returns 1, or 0 if none was passed. */
int listener_inherit(struct listener **ret, struct error *error);

/* Removes the socket's file if this listener made it and it has not been replaced. */
void listener_free(struct listener *listener);
DEFINE_AUTO(struct listener *, listener_free)

/* Non-blocking. */
int listener_fd(const struct listener *listener);
