/* Reading frames: a 4-byte big-endian size, then one msgpack map. No I/O. */
#pragma once

#include <msgpack.h>
#include <stdbool.h>

#include "common/base/error.h"

enum {
    WIRE_VERSION = 1,
    FRAME_HEADER = 4,
    FRAME_SIZE_MAX = 32 << 20,
    FRAME_DEPTH_MAX = 32,       /* of maps and arrays, the frame's own included */
    FRAME_VALUES_MAX = 1 << 22, /* keys included */
};

/* Strings in `root` point into the bytes that were parsed. */
struct frame {
    msgpack_zone *zone;
    msgpack_object root;
    size_t n_values;
};

static inline size_t frame_size(const unsigned char header[static FRAME_HEADER])
{
    return (size_t)header[0] << 24 | header[1] << 16 | header[2] << 8 | header[3];
}

/* Rejects a frame that exceeds a limit above, has invalid UTF-8, or has a non-string key. */
int frame_parse(const char *bytes, size_t size, struct frame *out, struct error *error);
void frame_free(struct frame *frame);

/* Finds the `id` in a frame that failed to parse, so that the error can name its request. */
bool frame_salvage_id(const char *bytes, size_t size, uint64_t *id);

/* NULL if `map` is NULL, is not a map, or lacks the key. */
const msgpack_object *frame_get(const msgpack_object *map, const char *key);

bool frame_is_string(const msgpack_object *value, const char *text);
