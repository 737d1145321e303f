/* Parses the reply of Stacks. Many threads have the same frames, which are parsed once and then shared. */
#pragma once

#include "base/json.h"

/* NULL if the text is not such a reply, or memory ran out. */
json_t *stacks_reply_parse(const char *text);
