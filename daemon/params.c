#include "daemon/params.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>

#include "base/alloc.h"

enum kind { FLAG, INTEGER, NUMBER, NAME, TEXT, LIST, IDS, STOPS, PRIORITY };

static const struct rule {
    const char *name;
    enum kind kind;
    double min, max;
} rules[N_PARAMS] = {
    [PARAM_VERSION] = {"version", INTEGER, 1, INT32_MAX},
    [PARAM_TARGET] = {"target", INTEGER, 0, 0x1p64},
    [PARAM_MODEL] = {"model", .kind = NAME},
    [PARAM_MESSAGES] = {"messages", .kind = LIST},
    [PARAM_TOOLS] = {"tools", .kind = LIST},
    [PARAM_THINK] = {"think", .kind = FLAG},
    [PARAM_PROMPT] = {"prompt", .kind = TEXT},
    [PARAM_TEXT] = {"text", .kind = TEXT},
    [PARAM_TOKENS] = {"tokens", .kind = IDS},
    [PARAM_MAX_TOKENS] = {"max_tokens", INTEGER, 1, INT32_MAX},
    [PARAM_TEMPERATURE] = {"temperature", NUMBER, 0, 100},
    [PARAM_TOP_K] = {"top_k", INTEGER, 0, INT32_MAX},
    [PARAM_TOP_P] = {"top_p", NUMBER, 0, 1},
    [PARAM_MIN_P] = {"min_p", NUMBER, 0, 1},
    [PARAM_REPEAT_PENALTY] = {"repeat_penalty", NUMBER, 0.01, 100},
    [PARAM_PRESENCE_PENALTY] = {"presence_penalty", NUMBER, -100, 100},
    [PARAM_FREQUENCY_PENALTY] = {"frequency_penalty", NUMBER, -100, 100},
    [PARAM_SEED] = {"seed", INTEGER, 0, 0x1p64},
    [PARAM_STOP] = {"stop", .kind = STOPS},
    [PARAM_PRIORITY] = {"priority", .kind = PRIORITY},
    [PARAM_TIMEOUT_MS] = {"timeout_ms", INTEGER, 1, 1e12},
    [PARAM_TRUNCATE] = {"truncate", .kind = FLAG},
    [PARAM_IGNORE_EOS] = {"ignore_eos", .kind = FLAG},
    [PARAM_LOGPROBS] = {"logprobs", .kind = FLAG},
    [PARAM_CACHE] = {"cache", .kind = FLAG},
};

static const char *const priorities[] = {[PRIORITY_INTERACTIVE] = "interactive",
                                         [PRIORITY_NORMAL] = "normal",
                                         [PRIORITY_BATCH] = "batch"};

static int find_priority(const msgpack_object *value)
{
    for (size_t i = 0; i < ARRAY_SIZE(priorities); i++)
        if (frame_is_string(value, priorities[i]))
            return (int)i;
    return -1;
}

/* NaN for what is not a number. */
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

static bool has_nul(msgpack_object_str text)
{
    return text.size && memchr(text.ptr, 0, text.size);
}

/* A lone string stands for a list of one. */
static msgpack_object_array as_list(const msgpack_object *value)
{
    if (value && value->type == MSGPACK_OBJECT_ARRAY)
        return value->via.array;
    return (msgpack_object_array){value != NULL, (msgpack_object *)value};
}

static bool are_ids(msgpack_object_array list)
{
    for (uint32_t i = 0; i < list.size; i++)
        if (list.ptr[i].type != MSGPACK_OBJECT_POSITIVE_INTEGER || list.ptr[i].via.u64 > INT32_MAX)
            return false;
    return true;
}

static bool are_stops(msgpack_object_array list)
{
    for (uint32_t i = 0; i < list.size; i++)
        if (list.ptr[i].type != MSGPACK_OBJECT_STR || list.ptr[i].via.str.size == 0 ||
            list.ptr[i].via.str.size > STOP_SIZE_MAX)
            return false;
    return list.size <= STOPS_MAX;
}

static int check(const struct rule *rule, const msgpack_object *value, struct error *error)
{
#define REQUIRE(condition, format, ...) \
    ((condition) ? 0 : error_set(error, EINVAL, "%s must be " format, rule->name, ##__VA_ARGS__))
    bool in_range = number_of(value) >= rule->min && number_of(value) <= rule->max;
    bool is_text = value->type == MSGPACK_OBJECT_STR, is_list = value->type == MSGPACK_OBJECT_ARRAY;
    switch (rule->kind) {
    case FLAG:
        return REQUIRE(value->type == MSGPACK_OBJECT_BOOLEAN, "true or false");
    case INTEGER:
        return REQUIRE(value->type == MSGPACK_OBJECT_POSITIVE_INTEGER && in_range,
                       "a whole number from %.0f to %" PRIu64, rule->min,
                       rule->max < 0x1p64 ? (uint64_t)rule->max : UINT64_MAX);
    case NUMBER:
        return REQUIRE(in_range, "a number from %g to %g", rule->min, rule->max);
    case NAME:
        return REQUIRE(is_text && value->via.str.size && value->via.str.size < PATH_MAX &&
                           !has_nul(value->via.str),
                       "a folder or a hub id");
    case TEXT:
        if (is_text && value->via.str.size > CHAT_PROMPT_MAX)
            return error_set(error, E2BIG, "%s has %u bytes, over the limit of %d", rule->name,
                             value->via.str.size, CHAT_PROMPT_MAX);
        return REQUIRE(is_text, "a string");
    case LIST:
        return REQUIRE(is_list, "an array");
    case IDS:
        return REQUIRE(is_list && are_ids(value->via.array), "an array of token ids");
    case STOPS:
        return REQUIRE(are_stops(as_list(value)), "at most %d strings, each of 1 to %d bytes",
                       STOPS_MAX, STOP_SIZE_MAX);
    case PRIORITY:
        return REQUIRE(find_priority(value) >= 0, "interactive, normal or batch");
    }
    return 0;
#undef REQUIRE
}

static int check_one_of(const struct params *params, const char *op, uint64_t one_of,
                        struct error *error)
{
    int n_given = 0;
    for (int i = 0; i < N_PARAMS; i++)
        n_given += (one_of >> i & 1) && params->values[i];
    if (!one_of || n_given == 1)
        return 0;
    CLEANUP(buf_free) struct buf names = {0};
    for (int i = 0; i < N_PARAMS; i++)
        if (one_of >> i & 1)
            buf_printf(&names, "%s%s", names.size ? ", " : "", rules[i].name);
    return error_set(error, EINVAL, "%s needs %s%s", op,
                     one_of & (one_of - 1) ? "exactly one of " : "", names.data);
}

int params_read(const msgpack_object *map, const char *op, uint64_t allowed, uint64_t one_of,
                struct params *out, struct error *error)
{
    *out = (struct params){0};
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object *key = &map->via.map.ptr[i].key, *value = &map->via.map.ptr[i].val;
        if (frame_is_string(key, "id") || frame_is_string(key, "op"))
            continue;
        int param = 0;
        while (param < N_PARAMS && !frame_is_string(key, rules[param].name))
            param++;
        if (!((allowed | one_of) >> param & 1))
            return error_set(error, EINVAL, "%s has no key '%.*s'; see kvserved-protocol(7)", op,
                             (int)MIN(key->via.str.size, 64), key->via.str.ptr ?: "");
        if (out->values[param])
            return error_set(error, EINVAL, "%s is given twice", rules[param].name);
        if (value->type == MSGPACK_OBJECT_NIL)
            continue;
        int r = check(&rules[param], value, error);
        if (r < 0)
            return r;
        out->values[param] = value;
    }
    if (!out->values[PARAM_MESSAGES] && (out->values[PARAM_TOOLS] || out->values[PARAM_THINK]))
        return error_set(error, EINVAL, "tools and think go with messages");
    return check_one_of(out, op, one_of, error);
}

double params_number(const struct params *params, enum param key, double fallback)
{
    return params->values[key] ? number_of(params->values[key]) : fallback;
}

uint64_t params_natural(const struct params *params, enum param key, uint64_t fallback)
{
    return params->values[key] ? params->values[key]->via.u64 : fallback;
}

bool params_flag(const struct params *params, enum param key, bool fallback)
{
    return params->values[key] ? params->values[key]->via.boolean : fallback;
}

enum priority params_priority(const struct params *params)
{
    const msgpack_object *value = params->values[PARAM_PRIORITY];
    return value ? (enum priority)find_priority(value) : PRIORITY_NORMAL;
}

char *params_model(const struct params *params)
{
    const msgpack_object *value = params->values[PARAM_MODEL];
    return value ? xmemdup(value->via.str.ptr, value->via.str.size) : NULL;
}

void params_stops(const struct params *params, struct stops *out)
{
    msgpack_object_array list = as_list(params->values[PARAM_STOP]);
    for (uint32_t i = 0; i < list.size; i++)
        stops_add(out, list.ptr[i].via.str.ptr, list.ptr[i].via.str.size);
}

void params_tokens(const struct params *params, struct tokens *out)
{
    msgpack_object_array list = as_list(params->values[PARAM_TOKENS]);
    for (uint32_t i = 0; i < list.size; i++)
        tokens_add(out, (int32_t)list.ptr[i].via.u64);
}

/* A JSON value costs several hundred bytes, where its msgpack may be one. */
enum { CHAT_VALUES_MAX = 1 << 19 };

/* On failure *out holds what was made so far. */
static int to_json(const msgpack_object *value, struct json_object **out, int *n_values,
                   struct error *error)
{
    int r = 0;
    if (++*n_values > CHAT_VALUES_MAX)
        return error_set(error, E2BIG, "messages and tools hold over %d values", CHAT_VALUES_MAX);
    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        return 0;
    case MSGPACK_OBJECT_BOOLEAN:
        *out = json_object_new_boolean(value->via.boolean);
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        *out = value->via.u64 > INT64_MAX ? json_object_new_uint64(value->via.u64)
                                          : json_object_new_int64(value->via.i64);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        *out = json_object_new_int64(value->via.i64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        *out = json_object_new_double(value->via.f64);
        break;
    case MSGPACK_OBJECT_STR:
        *out = json_object_new_string_len(value->via.str.ptr ?: "", (int)value->via.str.size);
        break;
    case MSGPACK_OBJECT_ARRAY:
        *out = json_object_new_array();
        for (uint32_t i = 0; *out && r >= 0 && i < value->via.array.size; i++) {
            struct json_object *member = NULL;
            r = to_json(&value->via.array.ptr[i], &member, n_values, error);
            json_object_array_add(*out, member);
        }
        break;
    case MSGPACK_OBJECT_MAP:
        *out = json_object_new_object();
        for (uint32_t i = 0; *out && r >= 0 && i < value->via.map.size; i++) {
            msgpack_object_str name = value->via.map.ptr[i].key.via.str;
            if (has_nul(name))
                return error_set(error, EINVAL, "a key in messages or tools holds a NUL");
            CLEANUP(freep) char *key = xmemdup(name.ptr, name.size);
            struct json_object *member = NULL;
            r = to_json(&value->via.map.ptr[i].val, &member, n_values, error);
            json_object_object_add(*out, key, member);
        }
        break;
    default:
        return error_set(error, EINVAL, "messages and tools must hold strings, not binary data");
    }
    return *out ? r : error_set(error, ENOMEM, "out of memory for messages");
}

int params_chat(const struct params *params, struct chat_input *out, struct error *error)
{
    const msgpack_object *messages = params->values[PARAM_MESSAGES];
    const msgpack_object *tools = params->values[PARAM_TOOLS], *think = params->values[PARAM_THINK];
    *out = (struct chat_input){.think = !think               ? THINK_DEFAULT
                                        : think->via.boolean ? THINK_ON
                                                             : THINK_OFF};
    int n_values = 0;
    int r = messages ? to_json(messages, &out->messages, &n_values, error) : 0;
    return r >= 0 && tools ? to_json(tools, &out->tools, &n_values, error) : r;
}

void params_chat_free(struct chat_input *chat)
{
    json_object_put(TAKE(chat->messages));
    json_object_put(TAKE(chat->tools));
}
