/* Members of JSON objects, where one of the wrong type is an error and not a default. */
#pragma once

#include "common/base/buf.h"
#include "common/base/json.h"

/* A member that must be there, borrowed. */
int field_get(const struct json_object *object, const char *key, enum json_type type,
              struct json_object **out, struct error *error);

/* The same, but *out is NULL if the member is absent or null. */
int field_find(const struct json_object *object, const char *key, enum json_type type,
               struct json_object **out, struct error *error);

/* Appends a string that must be there, NULs included. */
int field_string(const struct json_object *object, const char *key, struct buf *out,
                 struct error *error);

/* A string of exactly one character. */
int field_character(const struct json_object *object, const char *key, int32_t *code,
                    struct error *error);

/* The index of a string among `names`, which end with NULL. A negative `fallback` requires one. */
int field_choice(const struct json_object *object, const char *key, const char *const *names,
                 int fallback, struct error *error);

struct field_flag {
    const char *key;
    bool *value; /* left as it is if the member is absent or null */
};

int field_flags(const struct json_object *object, const struct field_flag *flags, size_t n,
                struct error *error);

/* FIELD_FLAGS(object, error, {"key", &value}, ...) */
#define FIELD_FLAGS(object, error, ...)                         \
    ({                                                          \
        const struct field_flag flags_[] = {__VA_ARGS__};       \
        field_flags(object, flags_, ARRAY_SIZE(flags_), error); \
    })
