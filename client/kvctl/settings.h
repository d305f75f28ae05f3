/*
 * The flags of the commands that send a prompt, and the keys that they become. Each command omits
 * those that do not apply to it.
 */
#pragma once

#include "client/kvctl/connect.h"

enum {
    FLAG_MODEL,
    FLAG_SYSTEM,
    FLAG_FILE,
    FLAG_MESSAGES,
    FLAG_TOOLS,
    FLAG_RAW,
    FLAG_THINK,
    FLAG_NO_STDIN,
    FLAG_SESSION,
    FLAG_CONTINUE,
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
    FLAG_LOGPROBS,
    FLAG_EXPLAIN,
    FLAG_USAGE,
    FLAG_NAME,
    FLAG_TTL,
    FLAG_PUBLISH,
    N_FLAGS,
};

/* Those that say what a prompt is, and those that only a pin has. */
#define PROMPT_FLAGS (FLAG(FLAG_SESSION) - 1)
#define PIN_FLAGS (FLAG(FLAG_NAME) | FLAG(FLAG_TTL) | FLAG(FLAG_PUBLISH))

extern const struct flag settings_flags[N_FLAGS];

/* Checks the flags, and adds all but the prompt and the session. Returns an exit status. */
int settings_add(const struct cli *cli, kvc_request *request);
