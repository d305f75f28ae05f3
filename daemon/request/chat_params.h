/* The keys that describe a conversation, which generate, template and cache_pin all take. */
#pragma once

#include "daemon/request/params.h"
#include "libkv/chat/constraints.h"
#include "libkv/chat/input.h"

param_type param_tool_choice;

// clang-format off
#define CHAT_KEYS \
    {"messages", PARAM_ARRAY, .one_of = true}, \
    {"tools", PARAM_ARRAY}, \
    {"think", PARAM_BOOL}, \
    {"tool_choice", PARAM_CUSTOM(param_tool_choice), .choices = NAMES(TOOL_CHOICE_NAMES), \
     .needs = "messages"}
// clang-format on

/* A params_check for a table with CHAT_KEYS. */
int chat_params_check(const struct params *params, struct error *error);

/* On a worker. The caller calls chat_input_free on `out`, even after a failure. */
int chat_params_read(const struct params *params, struct chat_input *out, struct error *error);
