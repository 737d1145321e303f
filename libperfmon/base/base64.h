/* Base64 as in RFC 4648, with padding. */
#pragma once

#include "base/buffer.h"

void base64_append(struct buffer *out, const uint8_t *bytes, size_t size);

/* Appends the bytes that `text` stands for. False if it is not base64. */
bool base64_decode(struct buffer *out, const char *text, size_t size);
