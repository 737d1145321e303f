/* Finds what a misspelt name probably meant. Letter case does not count. */
#pragma once

#include <stddef.h>

#define SPELLING_MAX_BYTES 128

/*
 * The fewest insertions, deletions, replacements and swaps of neighbours that turn one into the other.
 * SIZE_MAX if either is longer than SPELLING_MAX_BYTES.
 */
size_t spelling_distance(const char *a, const char *b);

/* Set `typed`, zero the rest, and offer each candidate. The strings are borrowed. */
struct spelling {
	const char *typed;
	const char *nearest; /* NULL while none is near enough to suggest */
	size_t distance;
};

void spelling_offer(struct spelling *spelling, const char *candidate);

/* The same over a NULL-ended list. */
const char *spelling_nearest(const char *typed, const char *const *candidates);
