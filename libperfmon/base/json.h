/* jansson, with scope-bound references and strings that cannot fail on users' bytes. */
#pragma once

#include <jansson.h>

#include "base/cleanup.h"

DEFINE_AUTO(json_t *, json_decref)

/* A JSON string of `text`, with U+FFFD for what is not UTF-8. NULL only if memory ran out. */
json_t *json_text(const char *text);
