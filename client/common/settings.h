/*
 * The flags of the commands that send a prompt, and the keys that they become. Each command omits
 * those that do not apply to it.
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

/* Those that say what a prompt is; and those that only gen, only a pin and only map have. */
#define PROMPT_FLAGS (FLAG(FLAG_SESSION) - 1)
#define GEN_FLAGS (FLAG(FLAG_CACHE_KEY) | FLAG(FLAG_SUFFIX))
#define PIN_FLAGS (FLAG(FLAG_NAME) | FLAG(FLAG_TTL) | FLAG(FLAG_PUBLISH))
#define MAP_FLAGS (FLAG(FLAG_NULL) | FLAG(FLAG_JSONL) | FLAG(FLAG_PARALLEL))
#define TOOL_FLAGS (FLAG(FLAG_TOOLS) | FLAG(FLAG_TOOL_CHOICE))

extern const struct flag settings_flags[N_FLAGS];

/*
 * Checks the flags, and makes an object of all their keys but the prompt and the session, which
 * any number of requests may take. Returns an exit status; the caller owns *out either way.
 */
int settings_read(const struct cli *cli, struct json_object **out);

/* Adds such keys to a request. A `choice` without a `temperature` is greedy. */
void settings_write(struct json_object *keys, kvc_request *request);

/* Reads them, and writes them into one request. */
int settings_add(const struct cli *cli, kvc_request *request);

/* That of --timeout, once settings_read has checked it; or 0. */
int64_t settings_timeout_ms(const struct cli *cli);

/* Whether the prompt goes without the chat template. */
bool settings_are_raw(const struct cli *cli);

/* Whether the reply must have a form, so that a part of one is of no use. */
bool settings_need_whole_reply(const struct cli *cli);
