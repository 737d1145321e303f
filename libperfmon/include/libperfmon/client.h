/*
 * A connection to perfmond, and calls on it in JSON. A client carries one call at a time and belongs to one
 * thread at a time.
 */
#ifndef LIBPERFMON_CLIENT_H
#define LIBPERFMON_CLIENT_H

#include <libperfmon/error.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct perfmon_client;

/* In every struct that starts with `size`, set that to its sizeof. A member left at 0 takes its default. */
struct perfmon_client_options {
	size_t size;
	/* A path or "@abstract-name". Default: $PERFMON_SOCKET, else /run/perfmond/perfmond.sock. */
	const char *socket;
	/* How long the daemon may take to answer the connection. Default: 10000. */
	uint64_t timeout_ms;
};

enum perfmon_call_flags {
	PERFMON_CALL_MORE = 1 << 0, /* accept a stream of replies */
};

/* `options` may be NULL. -ENOENT and -ECONNREFUSED mean that no daemon listens there. */
PERFMON_API int perfmon_client_connect(const struct perfmon_client_options *options,
				       struct perfmon_client **ret, struct perfmon_error **error);

/* Ends the sessions that the connection created. Accepts NULL. */
PERFMON_API void perfmon_client_free(struct perfmon_client *client);

/* For poll(): wait for input on it after a function has returned -EAGAIN. */
PERFMON_API int perfmon_client_fd(const struct perfmon_client *client);

/*
 * Calls a method and waits for its reply. A name without a dot belongs to io.perfmond.profiler. `parameters`
 * is a JSON object, or NULL. The reply's parameters are valid until the client is next used; `ret_reply` may
 * be NULL. Returns -EREMOTEIO if the daemon refused the call.
 */
PERFMON_API int perfmon_client_call(struct perfmon_client *client, const char *method, const char *parameters,
				    const char **ret_reply, struct perfmon_error **error);

/* The first half of a call. Returns -EBUSY while an earlier one has replies to come. */
PERFMON_API int perfmon_client_send(struct perfmon_client *client, const char *method, const char *parameters,
				    unsigned flags, struct perfmon_error **error);

/*
 * The second half. Returns 1 with a reply, 0 once the call has no more, or -EAGAIN, without an explanation,
 * if none came within `timeout_ms` (-1: no limit).
 */
PERFMON_API int perfmon_client_receive(struct perfmon_client *client, int timeout_ms, const char **ret_reply,
				       struct perfmon_error **error);

#ifdef __cplusplus
}
#endif
#endif
