/*
 * The flags shared by the commands that send a prompt, and the request keys that they become. Each
 * command omits the flags that do not apply to it.
 */
#pragma once

#include "client/common/connect.h"
#include "client/common/json.h"

enum {
    FLAG_MODEL,
    FLAG_SYSTEM,
    FLAG_FILE,
    FLAG_MESSAGES,
    FLAG_TOOLS,
    FLAG_TOOL_CHOICE,
    FLAG_RAW,
    FLAG_THINK,
    FLAG_NO_STDIN,
    FLAG_SESSION,
    FLAG_CONTINUE,
    FLAG_CACHE_KEY,
    FLAG_SUFFIX,
    FLAG_SCHEMA,
    FLAG_CHOICE,
    FLAG_MAX_TOKENS,
    FLAG_TEMPERATURE,
    FLAG_TOP_K,
    FLAG_TOP_P,
    FLAG_MIN_P,
    FLAG_REPEAT_PENALTY,
    FLAG_PRESENCE_PENALTY,
    FLAG_FREQUENCY_PENALTY,
    FLAG_SEED,
    FLAG_STOP,
    FLAG_IGNORE_EOS,
    FLAG_PRIORITY,
    FLAG_TIMEOUT,
    FLAG_TRUNCATE,
    FLAG_NO_CACHE,
    FLAG_CACHE_RETENTION,
    FLAG_LOGPROBS,
    FLAG_EXPLAIN,
    FLAG_USAGE,
    FLAG_NAME,
    FLAG_TTL,
    FLAG_PUBLISH,
    FLAG_NULL,
    FLAG_JSONL,
    FLAG_PARALLEL,
    N_FLAGS,
};

/* Flag masks: the flags that define a prompt, and those specific to gen, cache pin and map. */
#define PROMPT_FLAGS (FLAG(FLAG_SESSION) - 1)
#define GEN_FLAGS (FLAG(FLAG_CACHE_KEY) | FLAG(FLAG_SUFFIX))
#define PIN_FLAGS (FLAG(FLAG_NAME) | FLAG(FLAG_TTL) | FLAG(FLAG_PUBLISH))
#define MAP_FLAGS (FLAG(FLAG_NULL) | FLAG(FLAG_JSONL) | FLAG(FLAG_PARALLEL))
#define TOOL_FLAGS (FLAG(FLAG_TOOLS) | FLAG(FLAG_TOOL_CHOICE))

extern const struct flag settings_flags[N_FLAGS];

/*
 * Validates the flags, and returns their request keys, except the prompt and the session, as an
 * object that many requests can reuse. Returns an exit status; the caller frees *out either way.
 */
int settings_read(const struct cli *cli, struct json_object **out);

/* Adds the keys from settings_read to a request. A `choice` without a `temperature` is greedy. */
void settings_write(struct json_object *keys, kvc_request *request);

/* settings_read followed by settings_write. */
int settings_add(const struct cli *cli, kvc_request *request);

/* The value of --timeout, or 0. settings_read validates it. */
int64_t settings_timeout_ms(const struct cli *cli);

/* Whether the prompt goes without the chat template. */
bool settings_are_raw(const struct cli *cli);

/* Whether the output is constrained, so that a truncated reply is a failure. */
bool settings_need_whole_reply(const struct cli *cli);
