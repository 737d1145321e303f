/* bridge DEVICE SOCKET: joins a serial port to a Unix socket, so that the host can call a guest's daemon. */
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "workload.h"

static bool pass(int from, int to)
{
	static char bytes[1 << 16];
	const ssize_t size = read(from, bytes, sizeof(bytes));

	for (ssize_t done = 0, written; done < size; done += written) {
		written = write(to, bytes + done, (size_t)(size - done));
		require(written > 0, "write");
	}
	return size > 0;
}

int main(int argc, char **argv)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	require(argc == 3, "arguments");
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", argv[2]);
	struct pollfd ends[] = { { .fd = open(argv[1], O_RDWR), .events = POLLIN },
				 { .fd = socket(AF_UNIX, SOCK_STREAM, 0), .events = POLLIN } };
	require(ends[0].fd >= 0 && connect(ends[1].fd, (struct sockaddr *)&address, sizeof(address)) == 0,
		"connect");
	say_ready();
	while (poll(ends, 2, -1) > 0)
		for (int i = 0; i < 2; i++)
			if (ends[i].revents && !pass(ends[i].fd, ends[!i].fd))
				return 0;
	return 1;
}
