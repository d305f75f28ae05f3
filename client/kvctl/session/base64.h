/* Base64, as in RFC 4648. */
#pragma once

#include "common/base/buf.h"

void base64_encode(struct buf *out, const unsigned char *bytes, size_t size);

/* Skips whatever is not of the alphabet: what it decodes has a checksum of its own. */
void base64_decode(struct buf *out, const char *text, size_t size);
