/* Gives each distinct run of bytes a dense index, from 0, and keeps one copy of it. A zeroed one is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/vector.h"

struct interner_key {
	size_t offset;
	uint32_t size;
	uint32_t hash;
};

struct interner {
	struct buffer bytes;
	VECTOR(struct interner_key) keys;
	uint32_t *slots; /* an index plus one, or 0 */
	size_t slot_count;
};

void interner_deinit(struct interner *interner);
DEFINE_AUTO_VALUE(struct interner, interner_deinit)

/* Returns 1 if the key is new, 0 if it was known, or -ENOMEM. A struct used as a key has no padding. */
int interner_add(struct interner *interner, const void *key, size_t size, uint32_t *ret_index);

/* False if the key has not been added. */
bool interner_find(const struct interner *interner, const void *key, size_t size, uint32_t *ret_index);

/* The stored copy: 8-byte aligned, followed by a NUL, valid until the next add. `ret_size` may be NULL. */
const void *interner_get(const struct interner *interner, uint32_t index, size_t *ret_size);

static inline uint32_t interner_count(const struct interner *interner)
{
	return (uint32_t)interner->keys.count;
}
