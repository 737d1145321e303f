/* Who is at the other end of a connection, as the kernel saw them at connect(). A connection owns its peer.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define PEER_PRIVILEGED_GROUP "perfmon"
#define PEER_NO_GROUP ((gid_t)-1)

struct peer {
	uid_t uid;
	gid_t gid;
	pid_t pid;       /* in the daemon's PID namespace; 0 if the peer is outside it */
	int pidfd;       /* -1 if the process has gone or cannot be pinned */
	bool privileged; /* root, or a member of PEER_PRIVILEGED_GROUP */
};

/* The id of PEER_PRIVILEGED_GROUP, or PEER_NO_GROUP. It may block, so it is for start-up. */
gid_t peer_find_privileged_group(void);

int peer_init(struct peer *peer, int socket_fd, gid_t privileged_group);
void peer_deinit(struct peer *peer);
