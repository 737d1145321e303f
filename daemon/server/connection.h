/* One client's socket, as methods see it. The server owns it; only the event loop's thread may touch it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "server/peer.h"

#define CONNECTION_MAX_MESSAGE_BYTES ((size_t)256 * 1024)
#define CONNECTION_MAX_DEPTH 32

/* With this much queued, the client's next calls wait. */
#define CONNECTION_PAUSE_QUEUED_BYTES ((size_t)64 * 1024)

/* A reply that finds this much queued ends the connection. A stream holds back well before that. */
#define CONNECTION_MAX_QUEUED_BYTES ((size_t)64 * 1024 * 1024)

struct connection;

/*
 * Ties something to a connection's life; it lives inside that thing. A zeroed hook is not attached. While it
 * has a hook, a half-closed connection stays until the client closes it fully.
 */
struct close_hook {
	void (*closed)(void *userdata);
	void *userdata;
	struct connection *connection;
	struct close_hook *next;
};

/* `closed` runs after a kept call's `cancelled`, with the hook already detached. */
void close_hook_attach(struct close_hook *hook, struct connection *connection, void (*closed)(void *userdata),
		       void *userdata);

/* Does nothing to a hook that is not attached. */
void close_hook_detach(struct close_hook *hook);

/* Of replies that the socket has not yet taken. */
size_t connection_queued_bytes(const struct connection *connection);

/* Counts work that another thread has done for a call against its user's share of time. */
void connection_spend(struct connection *connection, uint64_t time_ns);
