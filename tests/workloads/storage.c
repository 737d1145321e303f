/*
 * storage fault      blocks in a page fault that nobody serves
 * storage disk PATH  writes a file and reads it past the cache, for ever
 * The first line of output says whether the machine allows that.
 */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define AREA_BYTES (4 << 20)

static bool announce(bool is_possible)
{
	printf("{\"possible\":%s}\n", is_possible ? "true" : "false");
	fflush(stdout);
	return is_possible;
}

static int fault(const volatile char *area)
{
	const int fd = (int)syscall(SYS_userfaultfd, 0);
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register range = { .range = { (unsigned long)area, AREA_BYTES },
					 .mode = UFFDIO_REGISTER_MODE_MISSING };

	if (!announce(fd >= 0 && ioctl(fd, UFFDIO_API, &api) == 0 && ioctl(fd, UFFDIO_REGISTER, &range) == 0))
		return 1;
	return *area;
}

static int read_disk(char *area, const char *path)
{
	const int fd = open(path, O_RDWR | O_CREAT | O_DIRECT, 0600);

	memset(area, 1, AREA_BYTES);
	if (!announce(fd >= 0 && write(fd, area, AREA_BYTES) == AREA_BYTES))
		return 1;
	while (pread(fd, area, AREA_BYTES, 0) == AREA_BYTES)
		continue;
	return 1;
}

int main(int argc, char **argv)
{
	char *area = mmap(NULL, AREA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (area == MAP_FAILED)
		return 1;
	return argc > 2 ? read_disk(area, argv[2]) : fault(area);
}
