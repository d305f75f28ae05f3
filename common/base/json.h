/* Reading JSON with json-c. JSON null, like an absent value, is a NULL pointer. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>

#include "common/base/buf.h"
#include "common/base/error.h"

enum { JSON_DEPTH_MAX = 64 };

DEFINE_CLEANUP(struct json_object *, json_object_put)

/* Parses one whole document. Errors give the line and column. */
int json_parse(const char *text, size_t size, struct json_object **out, struct error *error);

/*
 * The same for text inside a request, where a value costs hundreds of times its bytes. Takes at
 * least their number from *n_values_left, and refuses a NUL in a key, which json-c would cut off.
 */
enum { JSON_GIVEN_VALUES_MAX = 1 << 18 };
int json_parse_given(const char *text, size_t size, int64_t *n_values_left,
                     struct json_object **out, struct error *error);

/* Parses a text file (file_read_text). A missing one is -ENOENT. */
int json_load(const char *path, struct json_object **out, struct error *error);

/* Loads folder/name, which must hold an object. If it is missing and not `required`, *out is NULL.
 */
int json_load_object(const char *folder, const char *name, bool required, struct json_object **out,
                     struct error *error);

/* A member, borrowed. NULL if `object` is not an object, or the member is absent or null. */
struct json_object *json_get(const struct json_object *object, const char *key);

/* The member if it has that type, or else NULL or the fallback. */
const char *json_get_string(const struct json_object *object, const char *key);
bool json_get_bool(const struct json_object *object, const char *key, bool fallback);

bool json_is_number(const struct json_object *value);

/* Exact, for every number that json-c holds. */
long double json_number(const struct json_object *value);

/* False if it holds NaN or infinity, which json-c takes, or an integer that json-c has clamped. */
bool json_is_exact(struct json_object *value);

/* Roughly its bytes as text. */
size_t json_weight(struct json_object *value);

/* Appends the value in the layout of Python's json.dumps, which is the one that models know. */
void json_dumps(struct buf *out, struct json_object *value);

/* The length of an array; 0 for anything else. */
size_t json_length(const struct json_object *array);
