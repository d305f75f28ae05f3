#include "daemon/request/params.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>

#include "common/base/alloc.h"
#include "daemon/net/convert.h"
#include "libkv/chat/input.h"

enum { NAME_SIZE_MAX = 128 };

/* Types */

int param_bool(const struct param *param, const msgpack_object *value, struct error *error)
{
    return param_require(param, value->type == MSGPACK_OBJECT_BOOLEAN, error, "true or false");
}

/* NaN for a value that is not a number. */
static double number_of(const msgpack_object *value)
{
    switch (value->type) {
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return (double)value->via.u64;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return (double)value->via.i64;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return value->via.f64;
    default:
        return NAN;
    }
}

static bool is_in_range(const struct param *param, const msgpack_object *value)
{
    return number_of(value) >= param->min && number_of(value) <= param->max;
}

/* Spreadsheets and pandas write 3 as 3.0. From 2^53 on, a float may have lost digits. */
static bool is_whole(const msgpack_object *value)
{
    double number = number_of(value);
    return value->type == MSGPACK_OBJECT_POSITIVE_INTEGER ||
           (number == floor(number) && number < 0x1p53);
}

int param_integer(const struct param *param, const msgpack_object *value, struct error *error)
{
    return param_require(param, is_whole(value) && is_in_range(param, value), error,
                         "a whole number from %.0f to %" PRIu64, param->min,
                         param->max < 0x1p64 ? (uint64_t)param->max : UINT64_MAX);
}

int param_number(const struct param *param, const msgpack_object *value, struct error *error)
{
    return param_require(param, is_in_range(param, value), error, "a number from %g to %g",
                         param->min, param->max);
}

int param_find_choice(const struct param *param, const msgpack_object *value)
{
    for (int i = 0; param->choices[i]; i++)
        if (frame_is_string(value, param->choices[i]))
            return i;
    return -1;
}

int param_choice(const struct param *param, const msgpack_object *value, struct error *error)
{
    if (param_find_choice(param, value) >= 0)
        return 0;
    CLEANUP(buf_free) struct buf names = {0};
    for (const char *const *name = param->choices; *name; name++)
        buf_printf(&names, "%s%s", !names.size ? "" : name[1] ? ", " : " or ", *name);
    return error_set(error, EINVAL, "%s must be %s", param->name, names.data);
}

/* `text` is valid UTF-8, in which the C1 control characters are C2 80 to C2 9F. */
static bool is_name(msgpack_object_str text)
{
    const unsigned char *bytes = (const unsigned char *)text.ptr;
    for (uint32_t i = 0; i < text.size; i++)
        if (bytes[i] < ' ' || bytes[i] == 0x7f || (bytes[i] == 0xc2 && bytes[i + 1] < 0xa0))
            return false;
    return text.size > 0 && text.size <= NAME_SIZE_MAX;
}

int param_name(const struct param *param, const msgpack_object *value, struct error *error)
{
    return param_require(param, value->type == MSGPACK_OBJECT_STR && is_name(value->via.str), error,
                         "a name of 1 to %d bytes, without control characters", NAME_SIZE_MAX);
}

int param_text(const struct param *param, const msgpack_object *value, struct error *error)
{
    bool is_text = value->type == MSGPACK_OBJECT_STR;
    if (is_text && value->via.str.size > CHAT_PROMPT_MAX)
        return error_set(error, E2BIG, "%s has %u bytes, over the limit of %d", param->name,
                         value->via.str.size, CHAT_PROMPT_MAX);
    return param_require(param, is_text, error, "a string");
}

bool values_are_texts(msgpack_object_array values, uint32_t size_max)
{
    for (uint32_t i = 0; i < values.size; i++)
        if (values.ptr[i].type != MSGPACK_OBJECT_STR || values.ptr[i].via.str.size == 0 ||
            values.ptr[i].via.str.size > size_max)
            return false;
    return true;
}

int param_texts(const struct param *param, const msgpack_object *value, struct error *error)
{
    bool is_valid = value->type == MSGPACK_OBJECT_ARRAY && value->via.array.size > 0 &&
                    values_are_texts(value->via.array, UINT32_MAX);
    return param_require(param, is_valid, error,
                         "an array of one or more strings, none of them empty");
}

int param_array(const struct param *param, const msgpack_object *value, struct error *error)
{
    return param_require(param, value->type == MSGPACK_OBJECT_ARRAY, error, "an array");
}

bool value_is_token_ids(const msgpack_object *value)
{
    if (value->type != MSGPACK_OBJECT_ARRAY)
        return false;
    msgpack_object_array ids = value->via.array;
    for (uint32_t i = 0; i < ids.size; i++)
        if (ids.ptr[i].type != MSGPACK_OBJECT_POSITIVE_INTEGER || ids.ptr[i].via.u64 > INT32_MAX)
            return false;
    return true;
}

void value_to_tokens(const msgpack_object *value, struct tokens *out)
{
    for (uint32_t i = 0; i < value->via.array.size; i++)
        tokens_add(out, (int32_t)value->via.array.ptr[i].via.u64);
}

int param_token_ids(const struct param *param, const msgpack_object *value, struct error *error)
{
    return param_require(param, value_is_token_ids(value), error, "an array of token ids");
}

/* Reading a frame */

static size_t count_keys(const struct param *keys)
{
    size_t n = 0;
    while (keys && keys[n].name)
        n++;
    return n;
}

static int read_value(struct params *params, const char *op, const msgpack_object_kv *pair,
                      struct error *error)
{
    const struct param *param = params->keys;
    while (param->name && !frame_is_string(&pair->key, param->name))
        param++;
    if (!param->name)
        return error_set(error, EINVAL, "%s has no key '%.*s'; see kvserved-protocol(7)", op,
                         (int)MIN(pair->key.via.str.size, 64), pair->key.via.str.ptr ?: "");
    const msgpack_object **slot = &params->values[param - params->keys];
    if (*slot)
        return error_set(error, EINVAL, "%s is given twice", param->name);
    if (pair->val.type == MSGPACK_OBJECT_NIL)
        return 0;
    int r = param->type(param, &pair->val, error);
    if (r >= 0 && (!param->false_is_absent || pair->val.via.boolean))
        *slot = &pair->val;
    return r;
}

static int check_one_of(const struct params *params, const char *op, struct error *error)
{
    int n_keys = 0, n_given = 0;
    for (size_t i = 0; params->keys[i].name; i++) {
        n_keys += params->keys[i].one_of;
        n_given += params->keys[i].one_of && params->values[i];
    }
    if (n_keys == 0 || n_given == 1)
        return 0;
    CLEANUP(buf_free) struct buf names = {0};
    for (const struct param *param = params->keys; param->name; param++)
        if (param->one_of)
            buf_printf(&names, "%s%s", names.size ? ", " : "", param->name);
    return error_set(error, EINVAL, "%s needs %s%s", op, n_keys > 1 ? "exactly one of " : "",
                     names.data);
}

static int check_needs_and_excludes(const struct params *params, struct error *error)
{
    for (const struct param *param = params->keys; param->name; param++) {
        if (!params->values[param - params->keys])
            continue;
        if (param->needs && !params_has(params, param->needs))
            return error_set(error, EINVAL, "%s goes with %s", param->name, param->needs);
        for (const char *const *other = param->excludes; other && *other; other++)
            if (params_has(params, *other))
                return error_set(error, EINVAL, "%s does not go with %s", param->name, *other);
    }
    return 0;
}

int params_read(const msgpack_object *map, const char *op, const struct param *keys,
                params_check *check, struct params *out, struct error *error)
{
    static const struct param no_keys[1];
    *out = (struct params){keys ?: no_keys, xcalloc(count_keys(keys) + 1, sizeof(void *))};
    int r = 0;
    for (uint32_t i = 0; i < map->via.map.size && r >= 0; i++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[i];
        if (!frame_is_string(&pair->key, "id") && !frame_is_string(&pair->key, "op"))
            r = read_value(out, op, pair, error);
    }
    if (r >= 0 && check)
        r = check(out, error);
    return r < 0 ? r : check_one_of(out, op, error) ?: check_needs_and_excludes(out, error);
}

void params_free(struct params *params)
{
    free(params->values);
    *params = (struct params){0};
}

/* Looking values up */

static const struct param *find(const struct params *params, const char *name)
{
    for (const struct param *param = params->keys; param && param->name; param++)
        if (strcmp(param->name, name) == 0)
            return param;
    return NULL;
}

bool params_takes(const struct params *params, const char *name)
{
    return find(params, name) != NULL;
}

const msgpack_object *params_get(const struct params *params, const char *name)
{
    if (!params->keys)
        return NULL;
    const struct param *param = find(params, name);
    assert(param);
    return params->values[param - params->keys];
}

bool params_bool(const struct params *params, const char *name, bool fallback)
{
    const msgpack_object *value = params_get(params, name);
    return value ? value->via.boolean : fallback;
}

uint64_t params_integer(const struct params *params, const char *name, uint64_t fallback)
{
    const msgpack_object *value = params_get(params, name);
    if (!value)
        return fallback;
    return value->type == MSGPACK_OBJECT_POSITIVE_INTEGER ? value->via.u64
                                                          : (uint64_t)value->via.f64;
}

double params_number(const struct params *params, const char *name, double fallback)
{
    const msgpack_object *value = params_get(params, name);
    return value ? number_of(value) : fallback;
}

int params_choice(const struct params *params, const char *name, int fallback)
{
    const msgpack_object *value = params_get(params, name);
    return value ? param_find_choice(find(params, name), value) : fallback;
}

const char *params_text(const struct params *params, const char *name, size_t *size)
{
    const msgpack_object *value = params_get(params, name);
    *size = value ? value->via.str.size : 0;
    return value ? value->via.str.ptr ?: "" : NULL;
}

char *params_string(const struct params *params, const char *name)
{
    const msgpack_object *value = params_get(params, name);
    return value ? xmemdup(value->via.str.ptr, value->via.str.size) : NULL;
}

void params_tokens(const struct params *params, const char *name, struct tokens *out)
{
    const msgpack_object *value = params_get(params, name);
    if (value)
        value_to_tokens(value, out);
}

int params_json(const struct params *params, const char *const *names, struct json_object **out,
                struct error *error)
{
    int n_values = 0, r = 0;
    *out = json_object_new_object();
    for (; *names && r >= 0; names++) {
        const msgpack_object *value = params_get(params, *names);
        if (!value)
            continue;
        struct json_object *member = NULL;
        r = convert_to_json(value, &member, &n_values, error);
        json_object_object_add(*out, *names, member);
    }
    return r;
}

size_t params_tree_bytes(const struct params *params)
{
    size_t n_bytes = 0;
    for (size_t i = 0; params->keys && params->keys[i].name; i++) {
        const msgpack_object *value = params->values[i];
        if (value && !params->keys[i].is_read_in_place &&
            (value->type == MSGPACK_OBJECT_ARRAY || value->type == MSGPACK_OBJECT_MAP))
            n_bytes += convert_tree_bytes(value);
    }
    return n_bytes;
}
