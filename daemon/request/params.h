/*
 * The keys of a request, checked against the table of keys that its operation declares:
 *
 *     static const struct param keys[] = {
 *         {"text", PARAM_TEXT, .one_of = true},
 *         {"turns", PARAM_INTEGER(1, INT32_MAX), .needs = "text"},
 *         {0},
 *     };
 *
 * A table may have any length. Values are looked up by name, and point into the request's frame.
 * Asking for a name that is not in the table is a bug, and fails an assertion.
 */
#pragma once

#include "common/base/buf.h"
#include "common/base/json.h"
#include "common/wire/frame.h"

struct param;
struct params;

/* A key's type: fails unless `value`, which is not nil, is valid for the key. */
typedef int param_type(const struct param *param, const msgpack_object *value, struct error *error);

/* An operation's own check of keys that depend on each other. */
typedef int params_check(const struct params *params, struct error *error);

struct param {
    const char *name;
    param_type *type;
    double min, max;
    const char *const *choices;
    bool false_is_absent;
    bool is_read_in_place; /* The value never becomes a JSON tree; see params_tree_bytes. */

    bool one_of;                 /* Of the keys that have this set, exactly one must be given. */
    const char *needs;           /* a key that must be given with this one */
    const char *const *excludes; /* keys that must not be */
};

/* A list of strings that ends with NULL. */
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

param_type param_bool, param_integer, param_number, param_choice, param_name, param_text,
    param_texts, param_array, param_token_ids;

#define PARAM_BOOL .type = param_bool
#define PARAM_TRUE .type = param_bool, .false_is_absent = true
#define PARAM_INTEGER(min_, max_) .type = param_integer, .min = (min_), .max = (max_)
#define PARAM_UINT64 PARAM_INTEGER(0, 0x1p64)
#define PARAM_NUMBER(min_, max_) .type = param_number, .min = (min_), .max = (max_)
#define PARAM_CHOICE(...) .type = param_choice, .choices = NAMES(__VA_ARGS__)
#define PARAM_NAME .type = param_name   /* of a session, pin or cache key */
#define PARAM_TEXT .type = param_text   /* up to CHAT_PROMPT_MAX bytes */
#define PARAM_TEXTS .type = param_texts /* one or more strings, none of them empty */
#define PARAM_ARRAY .type = param_array
#define PARAM_TOKEN_IDS .type = param_token_ids, .is_read_in_place = true
#define PARAM_CUSTOM(type_) .type = (type_)

/* For a param_type: 0 if `condition` holds, and otherwise the error "KEY must be ...". */
#define param_require(param, condition, error, format, ...) \
    ((condition) ? 0 : error_set(error, EINVAL, "%s must be " format, (param)->name, ##__VA_ARGS__))

/* Parts for other types. */
int param_find_choice(const struct param *param, const msgpack_object *value); /* or -1 */
bool value_is_token_ids(const msgpack_object *value);
bool values_are_texts(msgpack_object_array values, uint32_t size_max);

/* Appends the ids of a value that has passed value_is_token_ids. */
void value_to_tokens(const msgpack_object *value, struct tokens *out);

/* In a zeroed struct, every key is absent. */
struct params {
    const struct param *keys;
    const msgpack_object **values; /* parallel to `keys`; NULL where a key is absent or nil */
};

/*
 * Reads the frame `map` for the operation `op`. `keys` and `check` may each be NULL. The caller
 * frees `out` even after a failure.
 */
int params_read(const msgpack_object *map, const char *op, const struct param *keys,
                params_check *check, struct params *out, struct error *error);

/* Leaves every key absent. */
void params_free(struct params *params);

/* Whether the table has the key. For code that serves several operations. */
bool params_takes(const struct params *params, const char *name);

/* NULL if the key is absent. */
const msgpack_object *params_get(const struct params *params, const char *name);

static inline bool params_has(const struct params *params, const char *name)
{
    return params_get(params, name) != NULL;
}

bool params_bool(const struct params *params, const char *name, bool fallback);
uint64_t params_integer(const struct params *params, const char *name, uint64_t fallback);
double params_number(const struct params *params, const char *name, double fallback);

/* The value's index among the key's choices. */
int params_choice(const struct params *params, const char *name, int fallback);

/* Points into the frame, so the text has no terminator and may hold NUL. NULL if it is absent. */
const char *params_text(const struct params *params, const char *name, size_t *size);

/* These make copies, which the caller owns. */
char *params_string(const struct params *params, const char *name); /* or NULL */
void params_tokens(const struct params *params, const char *name, struct tokens *out);

/* A JSON object of those of `names` that are given, in that order. The caller frees *out even after
 * a failure. */
int params_json(const struct params *params, const char *const *names, struct json_object **out,
                struct error *error);

/* The memory that the arrays and maps among the values would take as JSON trees. */
size_t params_tree_bytes(const struct params *params);
