#include "base/vector.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>

int vector_grow(void *items, size_t *capacity, size_t wanted, size_t item_bytes)
{
	if (wanted > SIZE_MAX / 2)
		return -ENOMEM;

	size_t grown = *capacity < 8 ? 8 : *capacity * 2;
	if (grown < wanted)
		grown = wanted;

	void *array;
	memcpy(&array, items, sizeof(array));
	array = reallocarray(array, grown, item_bytes);
	if (!array)
		return -ENOMEM;

	memcpy(items, &array, sizeof(array));
	*capacity = grown;
	return 0;
}
