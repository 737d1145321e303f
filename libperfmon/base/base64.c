#include "base/base64.h"

#include <string.h>

#include "base/arithmetic.h"

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_append(struct buffer *out, const uint8_t *bytes, size_t size)
{
	for (size_t at = 0; at < size; at += 3) {
		size_t count = min_u64(size - at, 3);
		char group[] = "====";
		uint32_t bits = 0;

		for (size_t i = 0; i < count; i++)
			bits |= (uint32_t)bytes[at + i] << (16 - 8 * i);
		for (size_t i = 0; i <= count; i++)
			group[i] = digits[bits >> (18 - 6 * i) & 63];
		buffer_append(out, group, 4);
	}
}

bool base64_decode(struct buffer *out, const char *text, size_t size)
{
	uint32_t bits = 0;
	unsigned held = 0;

	if (size % 4 != 0)
		return false;
	for (int i = 0; i < 2 && size > 0 && text[size - 1] == '='; i++)
		size--;
	for (size_t at = 0; at < size; at++) {
		const char *digit = text[at] ? strchr(digits, text[at]) : NULL;

		if (!digit)
			return false;
		bits = bits << 6 | (uint32_t)(digit - digits);
		held += 6;
		if (held >= 8) {
			held -= 8;
			buffer_append(out, &(uint8_t){ (uint8_t)(bits >> held) }, 1);
		}
	}
	return true;
}
