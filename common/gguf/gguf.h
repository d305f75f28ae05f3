/*
 * The GGUF container: a mapped file, its metadata keys and its tensors' locations. What the keys
 * mean is up to libkv/model.
 *
 * The whole header is validated on opening, so no key or array can point outside the file.
 */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

enum { GGUF_DIMS_MAX = 4, GGUF_N_TYPES = 43 };

struct gguf_tensor {
    char *name;
    uint32_t type; /* as ggml numbers them */
    int n_dims;
    uint64_t dims[GGUF_DIMS_MAX]; /* the length of a row first; 1 beyond n_dims */
    uint64_t offset; /* from data_start; the caller checks it, since the size depends on `type` */
};

/* The name of a ggml tensor type, or NULL if it is unknown. */
const char *gguf_type_name(uint32_t type);

struct gguf {
    char *path;
    const char *bytes; /* the mapped file (common/base/mapping.h) */
    char *header;      /* a copy of the first bytes, which the keys point into */
    size_t header_size;
    size_t size, data_start; /* data_start exceeds size if the file is truncated there */
    struct gguf_key *keys;   /* sorted by name */
    struct gguf_tensor *tensors;
    size_t n_keys, n_tensors;
};

/* -ENODATA if the file ends within its header. */
int gguf_open(const char *path, struct gguf **out, struct error *error);
void gguf_close(struct gguf *file);
DEFINE_CLEANUP(struct gguf *, gguf_close)

/*
 * Reads keys with a sticky error, so that a series of reads needs one check. A key of the wrong
 * type is an error. The messages do not name the file.
 */
struct gguf_reader {
    const struct gguf *file;
    const char *prefix; /* of every key, before a dot; or NULL */
    struct error *error;
    int result;
};

#define GGUF_FAIL(reader, code, ...) \
    ((reader)->result = (reader)->result ?: error_set((reader)->error, code, __VA_ARGS__))

/* Reads a key of any numeric type; a boolean is 0 or 1. Returns `min` on failure. */
double gguf_number(struct gguf_reader *reader, const char *key, double fallback, double min,
                   double max);

/* NULL if the key is absent. The string may hold NULs or invalid UTF-8. `size` may be NULL. */
const char *gguf_string(struct gguf_reader *reader, const char *key, size_t *size);

/* An iterator over an array. An absent key gives an empty array. */
struct gguf_array {
    const char *at;
    size_t n;
    uint32_t type;
};

struct gguf_array gguf_numbers(struct gguf_reader *reader, const char *key);
struct gguf_array gguf_strings(struct gguf_reader *reader, const char *key);

/* These consume the next item, which must exist. The string is not NUL-terminated. */
double gguf_next_number(struct gguf_array *array);
const char *gguf_next_string(struct gguf_array *array, size_t *size);
