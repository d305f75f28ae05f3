#include "daemon/request/params.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>

#include "common/base/alloc.h"
#include "daemon/net/convert.h"
#include "libkv/chat/constraints.h"

enum { NAME_SIZE_MAX = 128 };

enum kind {
    FLAG,
    YES,
    INTEGER,
    NUMBER,
    MODEL,
    NAME,
    TEXT,
    BYTES,
    LIST,
    IDS,
    STOPS,
    CHOICE,
    SCHEMA,
    TEXTS,
    TOOL
};

#define CHOICES(...) CHOICE, .choices = ((const char *const[]){__VA_ARGS__, NULL})

static const struct rule {
    const char *name;
    enum kind kind;
    double min, max;
    const char *const *choices;
} rules[N_PARAMS] = {
    [PARAM_VERSION] = {"version", INTEGER, 1, .max = INT32_MAX},
    [PARAM_TARGET] = {"target", INTEGER, 0, .max = 0x1p64},
    [PARAM_MODEL] = {"model", .kind = MODEL},
    [PARAM_MESSAGES] = {"messages", .kind = LIST},
    [PARAM_TOOLS] = {"tools", .kind = LIST},
    [PARAM_THINK] = {"think", .kind = FLAG},
    [PARAM_PROMPT] = {"prompt", .kind = TEXT},
    [PARAM_TEXT] = {"text", .kind = TEXT},
    [PARAM_TOKENS] = {"tokens", .kind = IDS},
    [PARAM_MAX_TOKENS] = {"max_tokens", INTEGER, 1, .max = INT32_MAX},
    [PARAM_SAMPLE] = {"sample", .kind = FLAG},
    [PARAM_TEMPERATURE] = {"temperature", NUMBER, 0, .max = 100},
    [PARAM_TOP_K] = {"top_k", INTEGER, 0, .max = INT32_MAX},
    [PARAM_TOP_P] = {"top_p", NUMBER, 0, .max = 1},
    [PARAM_MIN_P] = {"min_p", NUMBER, 0, .max = 1},
    [PARAM_REPEAT_PENALTY] = {"repeat_penalty", NUMBER, 0.01, .max = 100},
    [PARAM_PRESENCE_PENALTY] = {"presence_penalty", NUMBER, -100, .max = 100},
    [PARAM_FREQUENCY_PENALTY] = {"frequency_penalty", NUMBER, -100, .max = 100},
    [PARAM_SEED] = {"seed", INTEGER, 0, .max = 0x1p64},
    [PARAM_STOP] = {"stop", .kind = STOPS},
    [PARAM_PRIORITY] = {"priority", CHOICES(PRIORITY_NAMES)},
    [PARAM_TIMEOUT_MS] = {"timeout_ms", INTEGER, 1, .max = 1e12},
    [PARAM_TRUNCATE] = {"truncate", .kind = FLAG},
    [PARAM_KEEP] = {"keep", .kind = TEXTS},
    [PARAM_IGNORE_EOS] = {"ignore_eos", .kind = FLAG},
    [PARAM_LOGPROBS] = {"logprobs", .kind = FLAG},
    [PARAM_CACHE] = {"cache", .kind = FLAG},
    [PARAM_EXPLAIN] = {"explain", .kind = FLAG},
    [PARAM_SESSION] = {"session", .kind = NAME},
    [PARAM_CONTINUE] = {"continue", .kind = YES},
    [PARAM_REWIND] = {"rewind", INTEGER, 1, .max = INT32_MAX},
    [PARAM_TO] = {"to", .kind = NAME},
    [PARAM_TURNS] = {"turns", INTEGER, 1, .max = INT32_MAX},
    [PARAM_CREATED_MS] = {"created_ms", INTEGER, 0, .max = 1e15},
    [PARAM_USED_MS] = {"used_ms", INTEGER, 0, .max = 1e15},
    [PARAM_KV] = {"kv", .kind = FLAG},
    [PARAM_GENERATED] = {"generated", .kind = LIST},
    [PARAM_PAGE] = {"page", .kind = BYTES},
    [PARAM_LAST] = {"last", .kind = YES},
    [PARAM_NAME] = {"name", .kind = NAME},
    [PARAM_TTL_MS] = {"ttl_ms", INTEGER, 1, .max = 1e12},
    [PARAM_PUBLISH] = {"publish", .kind = FLAG},
    [PARAM_ALL] = {"all", .kind = FLAG},
    [PARAM_CONTEXT] = {"context", INTEGER, 1, .max = INT32_MAX},
    [PARAM_CONCURRENCY] = {"concurrency", INTEGER, 1, .max = 65536},
    [PARAM_WEIGHTS] = {"weights", CHOICES(WEIGHTS_NAMES)},
    [PARAM_KV_TYPE] = {"kv_type", CHOICES(KV_TYPE_NAMES)},
    [PARAM_SCHEMA] = {"schema", .kind = SCHEMA},
    [PARAM_CHOICE] = {"choice", .kind = TEXTS},
    [PARAM_TOOL_CHOICE] = {"tool_choice", TOOL,
                           .choices = (const char *const[]){TOOL_CHOICE_NAMES, NULL}},
    [PARAM_PARALLEL_TOOL_CALLS] = {"parallel_tool_calls", .kind = FLAG},
    [PARAM_CACHE_KEY] = {"cache_key", .kind = NAME},
    [PARAM_CACHE_RETENTION] = {"cache_retention", CHOICES("disk", "in_memory")},
    [PARAM_SUFFIX] = {"suffix", .kind = TEXT},
    [PARAM_FILES] = {"files", .kind = LIST},
    [PARAM_TOP_LOGPROBS] = {"top_logprobs", INTEGER, 0, .max = TOP_LOGPROBS_MAX},
};

static int find_choice(const struct rule *rule, const msgpack_object *value)
{
    for (int i = 0; rule->choices[i]; i++)
        if (frame_is_string(value, rule->choices[i]))
            return i;
    return -1;
}

static int refuse_choice(const struct rule *rule, struct error *error)
{
    CLEANUP(buf_free) struct buf names = {0};
    for (const char *const *name = rule->choices; *name; name++)
        buf_printf(&names, "%s%s", !names.size ? "" : name[1] ? ", " : " or ", *name);
    return error_set(error, EINVAL, "%s must be %s", rule->name, names.data);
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

/* Spreadsheets and pandas write 3 as 3.0. From 2^53 on, a float may have lost digits. */
static bool is_whole(const msgpack_object *value)
{
    double number = number_of(value);
    return value->type == MSGPACK_OBJECT_POSITIVE_INTEGER ||
           (number == floor(number) && number < 0x1p53);
}

static bool has_nul(msgpack_object_str text)
{
    return text.size && memchr(text.ptr, 0, text.size);
}

static bool is_name(msgpack_object_str text)
{
    const unsigned char *bytes = (const unsigned char *)text.ptr;
    for (uint32_t i = 0; i < text.size; i++)
        if (bytes[i] < ' ' || bytes[i] == 0x7f || (bytes[i] == 0xc2 && bytes[i + 1] < 0xa0))
            return false;
    return text.size > 0 && text.size <= NAME_SIZE_MAX;
}

/* A lone string stands for a list of one. */
static msgpack_object_array as_list(const msgpack_object *value)
{
    if (value && value->type == MSGPACK_OBJECT_ARRAY)
        return value->via.array;
    return (msgpack_object_array){value != NULL, (msgpack_object *)value};
}

bool params_are_ids(const msgpack_object *value)
{
    if (value->type != MSGPACK_OBJECT_ARRAY)
        return false;
    msgpack_object_array list = value->via.array;
    for (uint32_t i = 0; i < list.size; i++)
        if (list.ptr[i].type != MSGPACK_OBJECT_POSITIVE_INTEGER || list.ptr[i].via.u64 > INT32_MAX)
            return false;
    return true;
}

static bool are_texts(msgpack_object_array list, uint32_t size_max)
{
    for (uint32_t i = 0; i < list.size; i++)
        if (list.ptr[i].type != MSGPACK_OBJECT_STR || list.ptr[i].via.str.size == 0 ||
            list.ptr[i].via.str.size > size_max)
            return false;
    return true;
}

static bool names_tool(const msgpack_object *value)
{
    const msgpack_object *name = frame_get(value, "name");
    return name && name->type == MSGPACK_OBJECT_STR && value->via.map.size == 1;
}

static int check(const struct rule *rule, const msgpack_object *value, struct error *error)
{
#define REQUIRE(condition, format, ...) \
    ((condition) ? 0 : error_set(error, EINVAL, "%s must be " format, rule->name, ##__VA_ARGS__))
    bool in_range = number_of(value) >= rule->min && number_of(value) <= rule->max;
    bool is_text = value->type == MSGPACK_OBJECT_STR, is_list = value->type == MSGPACK_OBJECT_ARRAY;
    switch (rule->kind) {
    case FLAG:
    case YES:
        return REQUIRE(value->type == MSGPACK_OBJECT_BOOLEAN, "true or false");
    case INTEGER:
        return REQUIRE(is_whole(value) && in_range, "a whole number from %.0f to %" PRIu64,
                       rule->min, rule->max < 0x1p64 ? (uint64_t)rule->max : UINT64_MAX);
    case NUMBER:
        return REQUIRE(in_range, "a number from %g to %g", rule->min, rule->max);
    case NAME:
        return REQUIRE(is_text && is_name(value->via.str),
                       "a name of 1 to %d bytes, without control characters", NAME_SIZE_MAX);
    case BYTES:
        return REQUIRE(value->type == MSGPACK_OBJECT_BIN, "binary data");
    case MODEL:
        return REQUIRE(is_text && value->via.str.size && value->via.str.size < PATH_MAX &&
                           !has_nul(value->via.str),
                       "a path or a model's name");
    case TEXT:
        if (is_text && value->via.str.size > CHAT_PROMPT_MAX)
            return error_set(error, E2BIG, "%s has %u bytes, over the limit of %d", rule->name,
                             value->via.str.size, CHAT_PROMPT_MAX);
        return REQUIRE(is_text, "a string");
    case LIST:
        return REQUIRE(is_list, "an array");
    case IDS:
        return REQUIRE(params_are_ids(value), "an array of token ids");
    case STOPS:
        return REQUIRE(are_texts(as_list(value), STOP_SIZE_MAX) && as_list(value).size <= STOPS_MAX,
                       "at most %d strings, each of 1 to %d bytes", STOPS_MAX, STOP_SIZE_MAX);
    case CHOICE:
        return find_choice(rule, value) >= 0 ? 0 : refuse_choice(rule, error);
    case SCHEMA:
        return REQUIRE(is_text || value->type == MSGPACK_OBJECT_MAP ||
                           value->type == MSGPACK_OBJECT_BOOLEAN,
                       "a JSON Schema, as a map or as JSON text");
    case TEXTS:
        return REQUIRE(is_list && value->via.array.size && are_texts(value->via.array, UINT32_MAX),
                       "an array of one or more strings, none of them empty");
    case TOOL:
        return REQUIRE(find_choice(rule, value) >= 0 || names_tool(value),
                       "auto, none, required, or a map with a tool's name");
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

/* Keys that need another, and keys that rule each other out. */
static int check_pairs(const struct params *params, struct error *error)
{
    static const struct pair {
        enum param key, other;
        bool together;
    } pairs[] = {
        {PARAM_TOOL_CHOICE, PARAM_MESSAGES, true},
        {PARAM_PARALLEL_TOOL_CALLS, PARAM_TOOL_CHOICE, true},
        {PARAM_KEEP, PARAM_TRUNCATE, true},
        {PARAM_KEEP, PARAM_SUFFIX, false},
        {PARAM_KEEP, PARAM_TOKENS, false},
        {PARAM_SUFFIX, PARAM_PROMPT, true},
        {PARAM_FILES, PARAM_SUFFIX, true},
        {PARAM_SCHEMA, PARAM_CHOICE, false},
        {PARAM_CACHE_KEY, PARAM_SESSION, false},
        {PARAM_CACHE_KEY, PARAM_CONTINUE, false},
        {PARAM_CACHE_KEY, PARAM_ALL, false},
        {PARAM_CACHE_RETENTION, PARAM_SESSION, false},
        {PARAM_CACHE_RETENTION, PARAM_CONTINUE, false},
    };
    for (const struct pair *it = pairs; it < pairs + ARRAY_SIZE(pairs); it++)
        if (params->values[it->key] && (params->values[it->other] != NULL) != it->together)
            return error_set(error, EINVAL, "%s %s with %s", rules[it->key].name,
                             it->together ? "goes" : "does not go", rules[it->other].name);
    if ((params->values[PARAM_SCHEMA] || params->values[PARAM_CHOICE]) &&
        (as_list(params->values[PARAM_STOP]).size || params_flag(params, PARAM_IGNORE_EOS, false)))
        return error_set(error, EINVAL,
                         "a schema or a choice decides where the reply ends, so stop and "
                         "ignore_eos do not go with it");
    return 0;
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
        if (rules[param].kind != YES || value->via.boolean) /* False is as good as absent. */
            out->values[param] = value;
    }
    if (!out->values[PARAM_MESSAGES] && (out->values[PARAM_TOOLS] || out->values[PARAM_THINK]))
        return error_set(error, EINVAL, "tools and think go with messages");
    bool in_session = out->values[PARAM_SESSION] || out->values[PARAM_CONTINUE];
    if (out->values[PARAM_SESSION] && out->values[PARAM_CONTINUE])
        return error_set(error, EINVAL, "give session or continue, not both");
    if (in_session && (out->values[PARAM_PROMPT] || out->values[PARAM_TOKENS]))
        return error_set(error, EINVAL, "a session's turn is given as messages");
    if (!in_session && out->values[PARAM_REWIND])
        return error_set(error, EINVAL, "rewind goes with session or continue");
    return check_one_of(out, op, one_of, error) ?: check_pairs(out, error);
}

double params_number(const struct params *params, enum param key, double fallback)
{
    return params->values[key] ? number_of(params->values[key]) : fallback;
}

uint64_t params_natural(const struct params *params, enum param key, uint64_t fallback)
{
    const msgpack_object *value = params->values[key];
    if (!value)
        return fallback;
    return value->type == MSGPACK_OBJECT_POSITIVE_INTEGER ? value->via.u64
                                                          : (uint64_t)value->via.f64;
}

bool params_flag(const struct params *params, enum param key, bool fallback)
{
    return params->values[key] ? params->values[key]->via.boolean : fallback;
}

int params_choice(const struct params *params, enum param key, int fallback)
{
    return params->values[key] ? find_choice(&rules[key], params->values[key]) : fallback;
}

bool params_in_memory(const struct params *params)
{
    const msgpack_object *retention = params->values[PARAM_CACHE_RETENTION];
    return retention && frame_is_string(retention, "in_memory");
}

char *params_string(const struct params *params, enum param key)
{
    const msgpack_object *value = params->values[key];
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

int params_json(const struct params *params, uint64_t keys, struct json_object **out,
                struct error *error)
{
    int n_values = 0, r = 0;
    *out = json_object_new_object();
    for (int i = 0; i < N_PARAMS && r >= 0; i++) {
        struct json_object *value = NULL;
        if (!(keys >> i & 1) || !params->values[i])
            continue;
        r = convert_to_json(params->values[i], &value, &n_values, error);
        json_object_object_add(*out, rules[i].name, value);
    }
    return r;
}

int params_chat(const struct params *params, struct chat_input *out, struct error *error)
{
    const msgpack_object *messages = params->values[PARAM_MESSAGES];
    const msgpack_object *tools = params->values[PARAM_TOOLS], *think = params->values[PARAM_THINK];
    *out = (struct chat_input){.think = !think               ? THINK_DEFAULT
                                        : think->via.boolean ? THINK_ON
                                                             : THINK_OFF,
                               .uses_calls = params->values[PARAM_TOOL_CHOICE] != NULL};
    if (!messages)
        return 0;
    CLEANUP(json_object_putp) struct json_object *messages_json = NULL;
    CLEANUP(json_object_putp) struct json_object *tools_json = NULL;
    int n_values = 0;
    int r = convert_to_json(messages, &messages_json, &n_values, error);
    if (r >= 0 && tools)
        r = convert_to_json(tools, &tools_json, &n_values, error);
    return r < 0 ? r : chat_input_parse(out, messages_json, tools_json, error);
}
