/*
 * Checked reading of untrusted bytes, in the machine's byte order. A cursor does not own its bytes. A read
 * past the end yields zero, sets `failed` and empties the cursor, so a reader checks once, at the end.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct cursor {
	const uint8_t *next;
	size_t left;
	bool failed;
};

static inline struct cursor cursor_over(const void *data, size_t size)
{
	return (struct cursor){ .next = data, .left = size };
}

static inline void cursor_fail(struct cursor *cursor)
{
	cursor->left = 0;
	cursor->failed = true;
}

/* The next `bytes`, in place and with no promise of alignment. NULL if there are fewer. */
static inline const void *cursor_take(struct cursor *cursor, size_t bytes)
{
	const uint8_t *taken = cursor->next;

	if (cursor->failed || bytes > cursor->left) {
		cursor_fail(cursor);
		return NULL;
	}
	if (bytes > 0)
		cursor->next += bytes;
	cursor->left -= bytes;
	return taken;
}

/* Copies the next `bytes` out, or zeros if there are fewer. */
static inline bool cursor_read(struct cursor *cursor, void *ret, size_t bytes)
{
	const void *taken = cursor_take(cursor, bytes);

	if (taken)
		memcpy(ret, taken, bytes);
	else
		memset(ret, 0, bytes);
	return !cursor->failed;
}

static inline uint8_t cursor_u8(struct cursor *cursor)
{
	uint8_t value;

	cursor_read(cursor, &value, sizeof(value));
	return value;
}

static inline uint16_t cursor_u16(struct cursor *cursor)
{
	uint16_t value;

	cursor_read(cursor, &value, sizeof(value));
	return value;
}

static inline uint32_t cursor_u32(struct cursor *cursor)
{
	uint32_t value;

	cursor_read(cursor, &value, sizeof(value));
	return value;
}

static inline uint64_t cursor_u64(struct cursor *cursor)
{
	uint64_t value;

	cursor_read(cursor, &value, sizeof(value));
	return value;
}

/* Text up to a NUL, which is passed over. NULL if there is no NUL. */
static inline const char *cursor_string(struct cursor *cursor)
{
	const uint8_t *end = cursor->left > 0 ? memchr(cursor->next, 0, cursor->left) : NULL;

	return cursor_take(cursor, end ? (size_t)(end - cursor->next) + 1 : SIZE_MAX);
}
