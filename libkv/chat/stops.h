/* Finds stop strings in text that arrives piece by piece. */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"

enum { STOPS_MAX = 32, STOP_SIZE_MAX = 1024 };

/* A zeroed struct has no strings. */
struct stops {
    struct buf strings[STOPS_MAX];
    int n;
};

void stops_free(struct stops *stops);
void stops_add(struct stops *stops, const char *text, size_t size);

/*
 * Moves to `out` the bytes of `pending` that come before any match, whole or partial. On a whole
 * match, returns true and leaves in `pending` only what follows the match.
 */
bool stops_scan(const struct stops *stops, struct buf *pending, struct buf *out);
