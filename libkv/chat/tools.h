/* Tools and their calls in OpenAI's shapes, where the inner `function` may also stand alone. */
#pragma once

#include "common/base/json.h"
#include "libkv/chat/formats/call.h"

static inline struct json_object *tools_function(struct json_object *tool_or_call)
{
    struct json_object *inner = json_get(tool_or_call, "function");
    return json_object_is_type(inner, json_type_object) ? inner : tool_or_call;
}

/* "" if it has none. */
static inline const char *tools_name(struct json_object *tool_or_call)
{
    return json_get_string(tools_function(tool_or_call), "name") ?: "";
}

static inline bool tools_is_strict(struct json_object *tool)
{
    return json_get_bool(tools_function(tool), "strict", false);
}

/* Requires names, and parses `parameters` that are given as JSON text. */
int tools_read(struct json_object *tools, struct error *error);

/* The tool of this name, or NULL. */
struct json_object *tools_find(struct json_object *tools, const char *name);

/* What is left for the arguments of all of a request's calls. */
struct tools_budget {
    int64_t n_values, work;
};

#define TOOLS_BUDGET ((struct tools_budget){JSON_EMBEDDED_VALUES_MAX, 4 << 20})

/* The object that a call's JSON text holds, or NULL if that would lose anything or cost too much.
 */
struct json_object *tools_parse_arguments(const char *text, size_t size,
                                          struct tools_budget *budget);

/*
 * A copy that is the same however the value was serialised. Members are in the order of `schema`,
 * in which models and masks write them, and then of their names. Whole numbers are integers. Once
 * the work is spent, the schema counts for nothing.
 */
struct json_object *tools_canonical(struct json_object *value, struct json_object *schema,
                                    struct tools_budget *budget);

/* For an assistant's message. Arguments are objects, in the order that they were written in. */
struct json_object *tools_calls_as_json(const struct calls *calls);
