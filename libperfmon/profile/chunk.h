/* Reads chunks, the JSON objects that the daemon streams and a recording stores, into a profile. */
#pragma once

#include "base/error.h"
#include "profile/profile.h"

/* After a failure the profile holds part of the chunk, and is still consistent. */
int profile_add_chunk(struct profile *profile, const char *text, size_t size, struct error *error);
