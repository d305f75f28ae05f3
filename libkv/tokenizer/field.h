/* Typed members of JSON objects. A member of the wrong type is an error, never a default. */
#pragma once

#include "common/base/buf.h"
#include "common/base/json.h"

/* Gets a required member. *out is borrowed from `object`. */
int field_get(const struct json_object *object, const char *key, enum json_type type,
              struct json_object **out, struct error *error);

/* Gets an optional member. *out is borrowed, or NULL if the member is absent or null. */
int field_find(const struct json_object *object, const char *key, enum json_type type,
               struct json_object **out, struct error *error);

/* Appends a required string member to `out`, NULs included. */
int field_string(const struct json_object *object, const char *key, struct buf *out,
                 struct error *error);

/* Gets the code point of a required string member of exactly one character. */
int field_character(const struct json_object *object, const char *key, int32_t *code,
                    struct error *error);

/*
 * Returns the index of a string member in `names`, which ends with NULL. An absent member gives
 * `fallback`, or an error if `fallback` is negative.
 */
int field_choice(const struct json_object *object, const char *key, const char *const *names,
                 int fallback, struct error *error);

struct field_flag {
    const char *key;
    bool *value; /* left as it is if the member is absent or null */
};

/* Reads optional boolean members. */
int field_flags(const struct json_object *object, const struct field_flag *flags, size_t n,
                struct error *error);

/* FIELD_FLAGS(object, error, {"key", &value}, ...) */
#define FIELD_FLAGS(object, error, ...)                         \
    ({                                                          \
        const struct field_flag flags_[] = {__VA_ARGS__};       \
        field_flags(object, flags_, ARRAY_SIZE(flags_), error); \
    })
