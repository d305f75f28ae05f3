#include "client/gateway/api/openai/conversation.h"

#include <string.h>

/* Only text can be sent on. A refusal, from a replayed reply, counts as text. */
static void translate_parts(struct fields *fields, struct json_object *parts, size_t index)
{
    for (size_t i = 0; i < json_length(parts); i++) {
        struct json_object *part = json_object_array_get_idx(parts, i);
        const char *type = json_get_string(part, "type") ?: "text";
        if (strcmp(type, "refusal") == 0) {
            json_object_object_add(part, "text", json_object_get(json_get(part, "refusal")));
            json_object_object_add(part, "type", json_object_new_string(type = "text"));
        }
        if (strcmp(type, "text") != 0)
            fields_fail(fields, FAULT_UNSUPPORTED, "messages",
                        "messages[%zu].content[%zu] has the type %.64s; only text is supported",
                        index, i, type);
        else if (!json_get_string(part, "text"))
            fields_fail(fields, FAULT_INVALID, "messages",
                        "messages[%zu].content[%zu] needs a text", index, i);
    }
}

/* Clients replay a reply as they parsed it, with a null for every field that it lacked. */
static void drop_nulls(struct json_object *message)
{
    json_object_object_foreach (message, key, value)
        if (!value && strcmp(key, "content") != 0)
            json_object_object_del(message, key);
}

static void translate_message(struct fields *fields, struct json_object *message, size_t index)
{
    const char *role = json_get_string(message, "role") ?: "";
    struct json_object *content = json_get(message, "content");
    if (strcmp(role, "function") == 0 || json_get(message, "function_call"))
        fields_fail(fields, FAULT_UNSUPPORTED, "messages",
                    "messages[%zu] is in the older form of functions; use tool_calls", index);
    if (json_get(message, "audio"))
        fields_fail(fields, FAULT_UNSUPPORTED, "messages",
                    "messages[%zu] has audio; only text is supported", index);

    /* A template that prints any role would show the model one that it was never trained on. */
    if (strcmp(role, "developer") == 0)
        json_object_object_add(message, "role", json_object_new_string("system"));
    translate_parts(fields, content, index);
    if (json_object_is_type(content, json_type_array) && json_length(content) == 0)
        json_object_object_del(message, "content");
    drop_nulls(message);
}

static void add_messages(struct fields *fields, struct json_object *keys)
{
    struct json_object *messages = fields_get(fields, "messages", json_type_array);
    if (!messages)
        fields_fail(fields, FAULT_INVALID, "messages", "messages must have at least one message");
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        if (json_object_is_type(message, json_type_object))
            translate_message(fields, message, i);
    }
    json_object_object_add(keys, "messages", json_object_get(messages));
}

/* tool_choice is always sent: it makes the daemon parse tool calls, in the history and reply. */
static void add_tool_choice(struct fields *fields, struct json_object *keys)
{
    struct json_object *choice = json_get(fields->body, "tool_choice");
    const char *name = json_get_string(json_get(choice, "function"), "name");
    if (name) {
        struct json_object *named = json_object_new_object();
        json_object_object_add(named, "name", json_object_new_string(name));
        json_object_object_add(keys, "tool_choice", named);
    } else if (!choice || json_object_is_type(choice, json_type_string)) {
        json_object_object_add(keys, "tool_choice",
                               json_object_new_string(json_object_get_string(choice) ?: "auto"));
    } else {
        fields_fail(fields, FAULT_UNSUPPORTED, "tool_choice",
                    "tool_choice must be auto, none, required, or a function with a name");
    }
}

static void add_tools(struct fields *fields, struct json_object *keys)
{
    struct json_object *tools = fields_get(fields, "tools", json_type_array);
    for (size_t i = 0; i < json_length(tools); i++) {
        struct json_object *tool = json_object_array_get_idx(tools, i);
        if (!json_get_string(json_get(tool, "function"), "name"))
            fields_fail(fields, FAULT_UNSUPPORTED, "tools",
                        "tools[%zu] must be a function with a name; no other kind is supported", i);
    }
    if (json_length(tools))
        json_object_object_add(keys, "tools", json_object_get(tools));
    if (!fields_bool(fields, "parallel_tool_calls", true))
        json_object_object_add(keys, "parallel_tool_calls", json_object_new_boolean(false));
    add_tool_choice(fields, keys);
    fields_refuse(fields, "functions", "use tools");
}

static void add_think(struct fields *fields, struct json_object *keys)
{
    const char *effort = fields_string(fields, "reasoning_effort", NULL);
    struct json_object *enable =
        fields_get(fields, "chat_template_kwargs.enable_thinking", json_type_boolean);
    struct json_object *kwargs = fields_get(fields, "chat_template_kwargs", json_type_object);
    if (kwargs) {
        json_object_object_foreach (kwargs, key, value)
            if (value && value != enable)
                fields_fail(fields, FAULT_UNSUPPORTED, "chat_template_kwargs",
                            "chat_template_kwargs.%.64s is not supported; only enable_thinking is",
                            key);
    }
    if (!enable && !effort)
        return;
    bool thinks = enable ? json_object_get_boolean(enable)
                         : strcmp(effort, "none") != 0 && strcmp(effort, "minimal") != 0;
    json_object_object_add(keys, "think", json_object_new_boolean(thinks));
}

struct json_object *conversation_translate(struct fields *fields)
{
    struct json_object *keys = json_object_new_object();
    add_messages(fields, keys);
    add_tools(fields, keys);
    add_think(fields, keys);
    return keys;
}
