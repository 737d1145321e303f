#include "base/buffer.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/vector.h"

void buffer_deinit(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){ 0 };
}

void *buffer_reserve(struct buffer *buffer, size_t bytes)
{
	if (buffer->failed)
		return NULL;

	if (!buffer->data || buffer->capacity - buffer->size < bytes) {
		if (bytes > SIZE_MAX / 2 ||
		    vector_grow(&buffer->data, &buffer->capacity, buffer->size + bytes, 1) < 0) {
			buffer->failed = true;
			return NULL;
		}
	}
	return buffer->data + buffer->size;
}

void buffer_append(struct buffer *buffer, const void *data, size_t bytes)
{
	void *room = bytes > 0 ? buffer_reserve(buffer, bytes) : NULL;
	if (!room)
		return;

	memcpy(room, data, bytes);
	buffer->size += bytes;
}

void buffer_append_text(struct buffer *buffer, const char *text)
{
	buffer_append(buffer, text, strlen(text));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
	for (size_t wanted = 64; buffer_reserve(buffer, wanted);) {
		size_t room = buffer->capacity - buffer->size;
		va_list arguments;

		va_start(arguments, format);
		int length = vsnprintf((char *)buffer->data + buffer->size, room, format, arguments);
		va_end(arguments);

		if (length < 0) {
			buffer->failed = true;
		} else if ((size_t)length < room) {
			buffer->size += (size_t)length;
			return;
		}
		wanted = (size_t)length + 1;
	}
}

int buffer_read_fd(struct buffer *buffer, int fd, size_t max_bytes)
{
	for (;;) {
		void *room = buffer_reserve(buffer, 4096);
		if (!room)
			return -ENOMEM;

		ssize_t count = read(fd, room, buffer->capacity - buffer->size);
		if (count == 0)
			return 0;
		if (count < 0 && errno != EINTR)
			return negative_errno();
		if (count > 0)
			buffer->size += (size_t)count;
		if (buffer->size > max_bytes)
			return -EFBIG;
	}
}

int buffer_read_file(struct buffer *buffer, int directory_fd, const char *path, size_t max_bytes)
{
	AUTO(fd_close) int fd = openat(directory_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (fd < 0)
		return negative_errno();

	buffer_clear(buffer);
	return buffer_read_fd(buffer, fd, max_bytes);
}

char *buffer_text(struct buffer *buffer)
{
	char *end = buffer_reserve(buffer, 1);
	if (!end)
		return NULL;

	*end = '\0';
	return (char *)buffer->data;
}

void buffer_consume(struct buffer *buffer, size_t bytes)
{
	if (bytes >= buffer->size) {
		buffer->size = 0;
		return;
	}
	buffer->size -= bytes;
	memmove(buffer->data, buffer->data + bytes, buffer->size);
}

void buffer_clear(struct buffer *buffer)
{
	buffer->size = 0;
	buffer->failed = false;
}
