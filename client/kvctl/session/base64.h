/* Base64, as in RFC 4648. */
#pragma once

#include "common/base/buf.h"

void base64_encode(struct buf *out, const unsigned char *bytes, size_t size);

/* Skips bytes outside the alphabet. Corruption is caught by the decoded page's own checksum. */
void base64_decode(struct buf *out, const char *text, size_t size);
