/*
 * A growable run of bytes. A zeroed buffer is empty. A failed allocation sets `failed` and turns later
 * appends into no-ops, so a writer checks once, at the end.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/cleanup.h"

struct buffer {
	uint8_t *data;
	size_t size;
	size_t capacity;
	bool failed;
};

void buffer_deinit(struct buffer *buffer);
DEFINE_AUTO_VALUE(struct buffer, buffer_deinit)

/* Room for `bytes` more, not yet counted in `size`. NULL on failure. */
void *buffer_reserve(struct buffer *buffer, size_t bytes);

void buffer_append(struct buffer *buffer, const void *data, size_t bytes);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Appends all that `fd` yields. -EFBIG once the buffer would pass `max_bytes`. */
int buffer_read_fd(struct buffer *buffer, int fd, size_t max_bytes);

/* Replaces the contents with those of the file `path`, relative to `directory_fd` (or AT_FDCWD). */
int buffer_read_file(struct buffer *buffer, int directory_fd, const char *path, size_t max_bytes);

/* The contents with a NUL after them, which `size` does not count. NULL on failure. */
char *buffer_text(struct buffer *buffer);

/* Drops the first `bytes`. */
void buffer_consume(struct buffer *buffer, size_t bytes);

/* Empties the buffer and forgets a failure, keeping the memory. */
void buffer_clear(struct buffer *buffer);
