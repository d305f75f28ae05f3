/* Bytes that should be UTF-8: checking them, or replacing what is invalid. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "common/base/buf.h"

/* Returns the offset of the first invalid byte; or drops any byte-order mark, and returns -1. */
ssize_t encoding_check_utf8(struct buf *text);

/* Puts U+FFFD for what is invalid. It is for text that is only shown, such as a path. */
void encoding_mend_utf8(struct buf *text);

/*
 * Moves the whole characters of `bytes` to `out`, with U+FFFD for what is invalid. An unfinished
 * character stays in `bytes`, unless this is the `last` call.
 */
void encoding_drain_utf8(struct buf *bytes, struct buf *out, bool last);
