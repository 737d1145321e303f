/*
 * lock_holder FILE
 *
 * At its first step it jams its own mmap lock, and says so; at the second it lets go. The thread "restless"
 * keeps waking all the while, so a profiler keeps wanting its stack.
 *
 * A child serves FILE through FUSE, in a private mount namespace, and never answers a read. "reader" waits
 * for one with the page locked. "writer" maps the file for direct I/O, and so waits for that page with the
 * mmap lock held. Takes root.
 */
#include <linux/fuse.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "workload.h"

/* The jam ends by itself after this long, whatever becomes of the test. */
#define LIMIT_SECONDS 30

static sem_t may_read;
static int read_seen[2];
static int cached_fd, direct_fd;

static void reply(int fuse, uint64_t request, int error, void *body, size_t size)
{
	struct fuse_out_header header = { .len = (uint32_t)(sizeof(header) + size),
					  .error = -error,
					  .unique = request };
	struct iovec parts[] = { { &header, sizeof(header) }, { body, size } };

	require(writev(fuse, parts, 2) > 0, "reply");
}

static void serve(int fuse)
{
	static union {
		struct fuse_in_header header;
		char bytes[2 * FUSE_MIN_READ_BUFFER];
	} request;
	struct fuse_init_out init = { .major = FUSE_KERNEL_VERSION, .minor = 31, .max_write = 4096 };
	struct fuse_attr_out status = {
		.attr = { .ino = 1, .size = 4096, .mode = S_IFREG | 0400, .nlink = 1 }
	};
	struct fuse_open_out opened[] = { { .fh = 1 }, { .fh = 2, .open_flags = FOPEN_DIRECT_IO } };
	int opens = 0;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(LIMIT_SECONDS);
	while (read(fuse, &request, sizeof(request)) > 0) {
		uint64_t id = request.header.unique;

		if (request.header.opcode == FUSE_INIT)
			reply(fuse, id, 0, &init, sizeof(init));
		else if (request.header.opcode == FUSE_GETATTR)
			reply(fuse, id, 0, &status, sizeof(status));
		else if (request.header.opcode == FUSE_OPEN)
			reply(fuse, id, 0, &opened[opens++ % 2], sizeof(*opened));
		else if (request.header.opcode == FUSE_READ)
			require(write(read_seen[1], "\n\n", 2) == 2, "write");
		else if (request.header.opcode != FUSE_INTERRUPT)
			reply(fuse, id, ENOSYS, NULL, 0);
	}
	_exit(0);
}

static pid_t start_server(const char *path)
{
	char options[96];

	require(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0,
		"unshare");
	int fuse = open("/dev/fuse", O_RDWR);
	require(fuse >= 0, "/dev/fuse");
	snprintf(options, sizeof(options), "fd=%d,rootmode=%o,user_id=0,group_id=0", fuse, S_IFREG);
	require(mount("lock_holder", path, "fuse", 0, options) == 0, "mount");

	pid_t server = fork();
	require(server >= 0, "fork");
	if (server == 0)
		serve(fuse);
	close(fuse);
	return server;
}

static void await_read_request(void)
{
	char byte;

	require(read(read_seen[0], &byte, 1) == 1, "read");
}

FRAME void *reader(void *unused)
{
	char byte;

	name_thread("reader");
	sem_wait(&may_read);
	require(pread(cached_fd, &byte, 1, 0) < 0, "the read was answered");
	return unused;
}

FRAME void *writer(void *unused)
{
	name_thread("writer");
	await_read_request();
	require(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, direct_fd, 0) != MAP_FAILED, "mmap");
	return unused;
}

FRAME void *restless(void *unused)
{
	name_thread("restless");
	for (;;)
		sleep_for(3 * MILLISECOND);
	return unused;
}

int main(int argc, char **argv)
{
	static const char jammed[] = "{\"jammed\": true}\n";

	require(argc == 2 && pipe(read_seen) == 0, "needs a file");
	pid_t server = start_server(argv[1]);
	cached_fd = open(argv[1], O_RDONLY);
	direct_fd = open(argv[1], O_RDONLY);
	require(cached_fd >= 0 && direct_fd >= 0, argv[1]);

	sem_init(&may_read, 0, 0);
	pthread_t threads[] = { start_thread(reader, NULL), start_thread(writer, NULL) };
	start_thread(restless, NULL);
	say_ready();

	await_step();
	sem_post(&may_read);
	await_read_request();
	require(write(STDOUT_FILENO, jammed, strlen(jammed)) > 0, "write");

	await_step();
	kill(server, SIGKILL);
	waitpid(server, NULL, 0);
	pthread_join(threads[0], NULL);
	pthread_join(threads[1], NULL);
	dprintf(STDOUT_FILENO, "{\"jammed\": false}\n");
	await_end();
	return 0;
}
