/* Numbers as text, where there are too many for printf. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define DECIMAL_MAX_DIGITS 20

/* Fills up to `least_digits` with zeros in front. Writes no NUL, and returns the byte after the number. */
static inline char *decimal_put(char *at, uint64_t value, size_t least_digits)
{
	size_t digits = 1;

	for (uint64_t rest = value; rest >= 10; rest /= 10)
		digits++;
	if (digits < least_digits)
		digits = least_digits;
	for (size_t i = digits; i-- > 0; value /= 10)
		at[i] = (char)('0' + value % 10);
	return at + digits;
}
