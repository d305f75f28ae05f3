/* A request's keys, checked against what its operation takes. Values point into the frame. */
#pragma once

#include "common/wire/frame.h"
#include "libkv/engine/engine.h"

enum param {
    PARAM_VERSION,
    PARAM_TARGET,
    PARAM_MODEL,
    PARAM_MESSAGES,
    PARAM_TOOLS,
    PARAM_THINK,
    PARAM_PROMPT,
    PARAM_TEXT,
    PARAM_TOKENS,
    PARAM_MAX_TOKENS,
    PARAM_SAMPLE,
    PARAM_TEMPERATURE,
    PARAM_TOP_K,
    PARAM_TOP_P,
    PARAM_MIN_P,
    PARAM_REPEAT_PENALTY,
    PARAM_PRESENCE_PENALTY,
    PARAM_FREQUENCY_PENALTY,
    PARAM_SEED,
    PARAM_STOP,
    PARAM_PRIORITY,
    PARAM_TIMEOUT_MS,
    PARAM_TRUNCATE,
    PARAM_KEEP,
    PARAM_IGNORE_EOS,
    PARAM_LOGPROBS,
    PARAM_CACHE,
    PARAM_EXPLAIN,
    PARAM_SESSION,
    PARAM_CONTINUE,
    PARAM_REWIND,
    PARAM_TO,
    PARAM_TURNS,
    PARAM_CREATED_MS,
    PARAM_USED_MS,
    PARAM_KV,
    PARAM_GENERATED,
    PARAM_PAGE,
    PARAM_LAST,
    PARAM_NAME,
    PARAM_TTL_MS,
    PARAM_PUBLISH,
    PARAM_ALL,
    PARAM_CONTEXT,
    PARAM_CONCURRENCY,
    PARAM_WEIGHTS,
    PARAM_KV_TYPE,
    PARAM_SCHEMA,
    PARAM_CHOICE,
    PARAM_TOOL_CHOICE,
    PARAM_PARALLEL_TOOL_CALLS,
    PARAM_CACHE_KEY,
    PARAM_CACHE_RETENTION,
    PARAM_SUFFIX,
    PARAM_FILES,
    PARAM_TOP_LOGPROBS,
    N_PARAMS,
};

#define PARAM_BIT(name) (UINT64_C(1) << PARAM_##name)

/* NULL where a key is absent or nil. */
struct params {
    const msgpack_object *values[N_PARAMS];
};

/* Of the keys in `one_of`, the request must have exactly one. */
int params_read(const msgpack_object *map, const char *op, uint64_t allowed, uint64_t one_of,
                struct params *out, struct error *error);

bool params_are_ids(const msgpack_object *value);

double params_number(const struct params *params, enum param key, double fallback);
uint64_t params_natural(const struct params *params, enum param key, uint64_t fallback);
bool params_flag(const struct params *params, enum param key, bool fallback);

/* The index of the value among those that the key may have. */
int params_choice(const struct params *params, enum param key, int fallback);

/* Whether the request is to leave nothing on disk. */
bool params_in_memory(const struct params *params);

/* These make copies, which the caller owns. */
char *params_string(const struct params *params, enum param key); /* or NULL */
void params_stops(const struct params *params, struct stops *out);
void params_tokens(const struct params *params, struct tokens *out);

/* An object of those of `keys` that are given. */
int params_json(const struct params *params, uint64_t keys, struct json_object **out,
                struct error *error);
int params_chat(const struct params *params, struct chat_input *out, struct error *error);
