/*
 * Builds one frame, value by value. The counts of maps and arrays are patched in as they grow.
 *
 * `key` names the value inside a map, and is NULL inside an array. Errors are sticky: writer_finish
 * reports the first one.
 */
#pragma once

#include "common/wire/frame.h"

struct writer {
    msgpack_sbuffer bytes;
    struct writer_level {
        size_t offset; /* of its header */
        uint32_t count;
        bool is_map;
    } levels[FRAME_DEPTH_MAX];
    int depth;
    int result;
};

/* Starts the frame and opens its top-level map. */
void writer_init(struct writer *writer);
void writer_destroy(struct writer *writer);

void writer_null(struct writer *writer, const char *key);
void writer_bool(struct writer *writer, const char *key, bool value);
void writer_int(struct writer *writer, const char *key, int64_t value);
void writer_unsigned(struct writer *writer, const char *key, uint64_t value);
void writer_double(struct writer *writer, const char *key, double value);
void writer_text(struct writer *writer, const char *key, const char *text, size_t size);
void writer_string(struct writer *writer, const char *key, const char *text);
void writer_bytes(struct writer *writer, const char *key, const void *bytes, size_t size);
void writer_ints(struct writer *writer, const char *key, const int32_t *values, size_t n);

void writer_open_map(struct writer *writer, const char *key);
void writer_open_array(struct writer *writer, const char *key);
void writer_close(struct writer *writer);

/* Completes the frame in `bytes`. The caller may write more, and finish it again. */
int writer_finish(struct writer *writer, struct error *error);
