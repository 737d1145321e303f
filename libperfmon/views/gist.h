/*
 * The gist of a stack: the few words that a person would say of it. Start-up code and libc's insides are left
 * out, recursion is said once, and the kernel's part is one frame.
 */
#pragma once

#include "profile/profile.h"

/* A zeroed one with its profile set is ready. */
struct gist {
	const struct profile *profile;
	struct interner words;  /* not yet escaped */
	VECTOR(uint32_t) steps; /* of the last stack, as indices of `words`, root first */
	struct buffer scratch;
};

/* Replaces the steps. Returns 0 or -ENOMEM. */
int gist_of_stack(struct gist *gist, int32_t stack, enum profile_state state);

void gist_deinit(struct gist *gist);
