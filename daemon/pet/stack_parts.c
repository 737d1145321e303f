#include "pet/stack_parts.h"

const struct capture *stack_parts_add(struct stack_parts *parts, const struct capture *capture)
{
	struct buffer *joined = &parts->joined;

	if (!(capture->flags & CAPTURE_LATER_PART)) {
		buffer_deinit(joined);
		if (!(capture->flags & CAPTURE_MORE_PARTS))
			return capture;
		buffer_append(joined, capture,
			      sizeof(*capture) + capture->kernel_bytes + capture->data_bytes);
		return NULL;
	}

	const struct capture *first = (const struct capture *)joined->data;
	const bool follows = joined->size > 0 && !joined->failed && first->tid == capture->tid &&
			     first->stack_address + first->data_bytes == capture->stack_address;
	if (capture->flags & CAPTURE_MORE_PARTS) {
		if (follows)
			buffer_append(joined, (const uint8_t *)(capture + 1) + capture->kernel_bytes,
				      capture->data_bytes);
		if (follows && !joined->failed)
			((struct capture *)joined->data)->data_bytes += capture->data_bytes;
		return NULL;
	}

	/* Alone, the last part holds nothing at the stack pointer, and gives a truncated stack. */
	if (!follows || first->kernel_bytes != capture->kernel_bytes)
		return capture;

	const size_t head_bytes = sizeof(*capture) + capture->kernel_bytes;
	const uint64_t address = first->stack_address;
	const uint32_t earlier_bytes = first->data_bytes;

	buffer_append(joined, (const uint8_t *)capture + head_bytes, capture->size - head_bytes);
	if (joined->failed)
		return capture;

	struct capture *whole = (struct capture *)joined->data;
	*whole = *capture;
	whole->stack_address = address;
	whole->data_bytes += earlier_bytes;
	whole->size += earlier_bytes;
	return whole;
}

void stack_parts_deinit(struct stack_parts *parts)
{
	buffer_deinit(&parts->joined);
}
