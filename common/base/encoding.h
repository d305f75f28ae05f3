/* Validating UTF-8 in a buffer, and replacing invalid sequences. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "common/base/buf.h"

/* Returns the offset of the first invalid byte. Valid text loses any BOM, and gives -1. */
ssize_t encoding_check_utf8(struct buf *text);

/* Replaces invalid sequences with U+FFFD. Lossy, so only for text that is displayed. */
void encoding_sanitize_utf8(struct buf *text);

/*
 * Moves the complete characters of `bytes` to `out`, replacing invalid sequences with U+FFFD. An
 * incomplete character at the end stays in `bytes`, unless this is the `last` call.
 */
void encoding_drain_utf8(struct buf *bytes, struct buf *out, bool last);
