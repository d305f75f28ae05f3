/*
 * One GGUF file, mapped: its keys, and where its tensors lie. It knows what none of them mean.
 *
 * All of the header is checked on opening, so nothing that is handed out leads outside the file.
 */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

/* Those that the engine runs, each after a space. Mistral and SmolLM are stored as llama. */
#define GGUF_ARCHITECTURES " llama qwen2 qwen3"

enum { GGUF_DIMS_MAX = 4, GGUF_N_TYPES = 43 };

struct gguf_tensor {
    char *name;
    uint32_t type; /* as ggml numbers them */
    int n_dims;
    uint64_t dims[GGUF_DIMS_MAX]; /* the length of a row first; 1 beyond n_dims */
    uint64_t offset;              /* from data_start. Only the reader of `type` can check it. */
};

/* NULL for a tensor's type that is not known. */
const char *gguf_type_name(uint32_t type);

struct gguf {
    char *path;
    const char *bytes; /* a mapping; see base/mapping.h */
    char *header;      /* a copy of the first bytes, which the keys point into */
    size_t header_size;
    size_t size, data_start; /* which is beyond the end in a file that was cut short there */
    struct gguf_key *keys;   /* sorted by name */
    struct gguf_tensor *tensors;
    size_t n_keys, n_tensors;
};

/* -ENODATA if the file ends within its header. */
int gguf_open(const char *path, struct gguf **out, struct error *error);
void gguf_close(struct gguf *file);
DEFINE_CLEANUP(struct gguf *, gguf_close)

/*
 * Reads keys, and keeps the first failure, so that a run of reads needs one check. A key of the
 * wrong type is a failure. The errors name no file.
 */
struct gguf_reader {
    const struct gguf *file;
    const char *prefix; /* of every key, before a dot; or NULL */
    struct error *error;
    int result;
};

#define GGUF_FAIL(reader, code, ...) \
    ((reader)->result = (reader)->result ?: error_set((reader)->error, code, __VA_ARGS__))

#define GGUF_REQUIRED NAN

/* Of any numeric type; a boolean is 0 or 1. A failed read gives `min`. */
double gguf_number(struct gguf_reader *reader, const char *key, double fallback, double min,
                   double max);

/* NULL if it is absent. It need not be UTF-8. `size`, for one that holds NULs, may be NULL. */
const char *gguf_string(struct gguf_reader *reader, const char *key, size_t *size);

/* What is left of an array. One that is absent is empty. */
struct gguf_array {
    const char *at;
    size_t n;
    uint32_t type;
};

struct gguf_array gguf_numbers(struct gguf_reader *reader, const char *key);
struct gguf_array gguf_strings(struct gguf_reader *reader, const char *key);

/* These take the first item off an array that has one. No NUL follows the string. */
double gguf_next_number(struct gguf_array *array);
const char *gguf_next_string(struct gguf_array *array, size_t *size);
