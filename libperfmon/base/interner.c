#include "base/interner.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/arithmetic.h"

void interner_deinit(struct interner *interner)
{
	buffer_deinit(&interner->bytes);
	VECTOR_DEINIT(&interner->keys);
	free(interner->slots);
	*interner = (struct interner){ 0 };
}

static int grow_slots(struct interner *interner)
{
	size_t count = interner->slot_count ? interner->slot_count * 2 : 64;
	uint32_t *slots = calloc(count, sizeof(*slots));
	if (!slots)
		return -ENOMEM;

	for (uint32_t index = 0; index < interner_count(interner); index++) {
		size_t slot = interner->keys.items[index].hash & (count - 1);

		while (slots[slot])
			slot = (slot + 1) & (count - 1);
		slots[slot] = index + 1;
	}
	free(interner->slots);
	interner->slots = slots;
	interner->slot_count = count;
	return 0;
}

static int store(struct interner *interner, const void *key, uint32_t size, uint32_t hash)
{
	size_t padded = align_up((uint64_t)size + 1, 8);
	uint8_t *copy = buffer_reserve(&interner->bytes, padded);

	if (!copy ||
	    VECTOR_PUSH(&interner->keys, (struct interner_key){ interner->bytes.size, size, hash }) < 0)
		return -ENOMEM;

	memset(copy + padded - 8, 0, 8);
	memcpy(copy, key, size);
	interner->bytes.size += padded;
	return 0;
}

/* The seed moves with address-space randomisation, so that input cannot be made to collide. */
static inline uint32_t hash_of(const void *key, size_t size)
{
	return (uint32_t)XXH3_64bits_withSeed(key, size, (uintptr_t)interner_add);
}

/* The key's slot, or the free one where it would go. */
static inline size_t probe(const struct interner *interner, const void *key, size_t size, uint32_t hash)
{
	size_t slot = hash & (interner->slot_count - 1);

	for (; interner->slots[slot]; slot = (slot + 1) & (interner->slot_count - 1)) {
		const struct interner_key *known = &interner->keys.items[interner->slots[slot] - 1];

		if (known->hash == hash && known->size == size &&
		    memcmp(interner->bytes.data + known->offset, key, size) == 0)
			break;
	}
	return slot;
}

bool interner_find(const struct interner *interner, const void *key, size_t size, uint32_t *ret_index)
{
	if (interner->slot_count == 0)
		return false;
	if (size == 0)
		key = "";

	uint32_t found = interner->slots[probe(interner, key, size, hash_of(key, size))];
	if (found)
		*ret_index = found - 1;
	return found;
}

int interner_add(struct interner *interner, const void *key, size_t size, uint32_t *ret_index)
{
	if (size >= UINT32_MAX || interner->keys.count >= INT32_MAX)
		return -ENOMEM;
	if (interner->keys.count * 2 >= interner->slot_count && grow_slots(interner) < 0)
		return -ENOMEM;
	if (size == 0)
		key = "";

	uint32_t hash = hash_of(key, size);
	size_t slot = probe(interner, key, size, hash);
	if (interner->slots[slot]) {
		*ret_index = interner->slots[slot] - 1;
		return 0;
	}

	int r = store(interner, key, (uint32_t)size, hash);
	if (r < 0)
		return r;

	interner->slots[slot] = interner_count(interner);
	*ret_index = interner_count(interner) - 1;
	return 1;
}

const void *interner_get(const struct interner *interner, uint32_t index, size_t *ret_size)
{
	const struct interner_key *key = &interner->keys.items[index];

	if (ret_size)
		*ret_size = key->size;
	return interner->bytes.data + key->offset;
}
