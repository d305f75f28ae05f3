/* Text as people save it, to the UTF-8 that everything else expects. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buf.h"

/*
 * Drops a byte-order mark, converts UTF-16 and UTF-32 that have one, and reads each byte that is
 * not UTF-8 as Windows-1252, a superset of Latin-1. Returns the input offset of the first unit that
 * it had to guess at or replace, or -1 if there was none.
 */
ssize_t encoding_to_utf8(struct buf *text);

/*
 * Moves the whole characters of `bytes` to `out`, with U+FFFD for what is invalid. An unfinished
 * character stays in `bytes`, unless this is the `last` call.
 */
void encoding_drain_utf8(struct buf *bytes, struct buf *out, bool last);
