/* A small seeded generator (SplitMix64) for jitter and property tests. Not for secrets. */
#pragma once

#include <stdint.h>

struct random {
	uint64_t state;
};

/* Spreads the bits of `value` over the whole word; also serves as an integer hash. */
static inline uint64_t random_mix(uint64_t value)
{
	value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
	return value ^ (value >> 31);
}

static inline uint64_t random_next(struct random *random)
{
	random->state += UINT64_C(0x9e3779b97f4a7c15);
	return random_mix(random->state);
}

/* Uniform in [low, high]. */
static inline uint64_t random_between(struct random *random, uint64_t low, uint64_t high)
{
	return low +
	       (uint64_t)(((unsigned __int128)random_next(random) * ((unsigned __int128)(high - low) + 1)) >>
			  64);
}
