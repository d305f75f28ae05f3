#include "libkv/chat/stops.h"

#include <assert.h>
#include <string.h>

void stops_free(struct stops *stops)
{
    while (stops->n > 0)
        buf_free(&stops->strings[--stops->n]);
}

void stops_add(struct stops *stops, const char *text, size_t size)
{
    assert(stops->n < STOPS_MAX && size > 0);
    buf_add(&stops->strings[stops->n++], text, size);
}

bool stops_scan(const struct stops *stops, struct buf *pending, struct buf *out)
{
    /* The match that ends first wins, so the result does not depend on how the text was cut. */
    size_t start = pending->size, end = SIZE_MAX, begun = pending->size;
    for (size_t at = 0; at < MIN(pending->size, end); at++) {
        size_t left = pending->size - at;
        for (const struct buf *stop = stops->strings; stop < stops->strings + stops->n; stop++) {
            if (memcmp(pending->data + at, stop->data, MIN(left, stop->size)) != 0)
                continue;
            if (stop->size > left) {
                begun = MIN(begun, at);
            } else if (at + stop->size < end) {
                start = at;
                end = at + stop->size;
            }
        }
    }
    bool found = end != SIZE_MAX;
    buf_add(out, pending->data, found ? start : begun);
    buf_drop_front(pending, found ? end : begun);
    return found;
}
