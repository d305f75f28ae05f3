/* Reads checked values from the JSON files of a model. The errors name the key, but no file. */
#pragma once

#include <errno.h>
#include <math.h>

#include "common/base/json.h"

/* Keeps the first failure, so that a run of reads needs one check. */
struct json_reader {
    struct error *error;
    int result;
};

#define READER_FAIL(reader, ...) \
    ((reader)->result = (reader)->result ?: error_set((reader)->error, EINVAL, __VA_ARGS__))

/* As a fallback, says that the key must be there. */
#define READER_REQUIRED NAN

/* A key that is absent or null gives the fallback. A failed read gives `min`. */
double reader_number(struct json_reader *reader, const struct json_object *object, const char *key,
                     double fallback, double min, double max);
bool reader_flag(struct json_reader *reader, const struct json_object *object, const char *key,
                 bool fallback);

/* A key that would change the model's results, and that the engine cannot apply. */
struct unsupported_key {
    const char *name;
    double neutral; /* the number at which the key changes nothing, or NAN. False counts as 0. */
};

/* Fails if the object gives one of the `n` keys a value that is neither neutral nor empty. */
void reader_refuse(struct json_reader *reader, const struct json_object *object,
                   const struct unsupported_key *keys, size_t n);
