#include "ring/batch.h"

#include <string.h>

#include "base/arithmetic.h"

void batch_deinit(struct batch *batch)
{
	buffer_deinit(&batch->items);
}

void *batch_add(struct batch *batch, enum item_type type, uint64_t time_ns, size_t payload_bytes)
{
	const size_t size = sizeof(struct item) + align_up(payload_bytes, 8);
	struct item *item = buffer_reserve(&batch->items, size);
	if (!item)
		return NULL;

	memset((char *)item + size - 8, 0, 8);
	*item = (struct item){ .size = (uint32_t)size, .type = type, .time_ns = time_ns };
	batch->items.size += size;
	return item_payload(item);
}

struct capture *batch_add_capture(struct batch *batch, const struct capture *capture)
{
	void *copy = batch_add(batch, ITEM_CAPTURE, capture->time_ns, capture->size);

	return copy ? memcpy(copy, capture, capture->size) : NULL;
}

void batch_add_stacks(struct batch *batch, struct capture *head, const void *kernel, const void *data)
{
	head->size = (uint32_t)sizeof(*head) + head->kernel_bytes + head->data_bytes;

	uint8_t *to = batch_add(batch, ITEM_CAPTURE, head->time_ns, head->size);
	if (!to)
		return;

	to = mempcpy(to, head, sizeof(*head));
	if (head->kernel_bytes)
		to = mempcpy(to, kernel, head->kernel_bytes);
	if (head->data_bytes)
		memcpy(to, data, head->data_bytes);
}

struct item *batch_next(const struct batch *batch, const struct item *item)
{
	const size_t offset = item ? (size_t)((const uint8_t *)item - batch->items.data) + item->size : 0;

	return offset < batch->items.size ? (struct item *)(batch->items.data + offset) : NULL;
}
