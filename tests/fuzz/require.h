/* Checks and inputs for the fuzz targets. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"

/* An assertion that every build keeps. */
#define REQUIRE(condition) ((condition) ? (void)0 : fail_requirement(__FILE__, __LINE__, #condition))

static inline _Noreturn void fail_requirement(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
	abort();
}

/* A file with these bytes, at its start. The caller closes it. */
static inline int file_of(const uint8_t *data, size_t size)
{
	int fd = memfd_create("input", MFD_CLOEXEC);

	REQUIRE(fd >= 0 && pwrite(fd, data, size, 0) == (ssize_t)size);
	return fd;
}
