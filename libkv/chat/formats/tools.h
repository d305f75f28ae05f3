/*
 * Tool definitions in OpenAI's shape: {"type": "function", "function": {"name": ...}}. The inner
 * object may also stand alone. A call in a message is wrapped in the same way.
 */
#pragma once

#include "common/base/json.h"

static inline struct json_object *tool_function(struct json_object *tool_or_call)
{
    struct json_object *inner = json_get(tool_or_call, "function");
    return json_object_is_type(inner, json_type_object) ? inner : tool_or_call;
}

/* "" if there is no name. */
static inline const char *tool_name(struct json_object *tool_or_call)
{
    return json_get_string(tool_function(tool_or_call), "name") ?: "";
}

/* The JSON Schema of the tool's arguments, or NULL. */
static inline struct json_object *tool_parameters(struct json_object *tool)
{
    return json_get(tool_function(tool), "parameters");
}

static inline bool tool_is_strict(struct json_object *tool)
{
    return json_get_bool(tool_function(tool), "strict", false);
}

/* Requires each tool to have a name, and parses in place any `parameters` that are JSON text. */
int tools_parse(struct json_object *tools, struct error *error);

/* The tool of this name, or NULL. */
struct json_object *tools_find(struct json_object *tools, const char *name);
