#include "client/gateway/api/openai/conversation.h"

#include <string.h>

static void check_parts(struct fields *fields, struct json_object *parts, size_t index)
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

static void check_message(struct fields *fields, struct json_object *message, size_t index)
{
    const char *role = json_get_string(message, "role");
    struct json_object *content = json_get(message, "content");
    if (!role) {
        fields_fail(fields, FAULT_INVALID, "messages",
                    "messages[%zu] must be an object with a role", index);
        return;
    }
    if (strcmp(role, "function") == 0 || json_get(message, "function_call"))
        fields_fail(fields, FAULT_UNSUPPORTED, "messages",
                    "messages[%zu] is in the older form of functions; use tool_calls", index);
    if (json_get(message, "audio"))
        fields_fail(fields, FAULT_UNSUPPORTED, "messages",
                    "messages[%zu] has audio; only text is supported", index);
    if (content && !json_object_is_type(content, json_type_string) &&
        !json_object_is_type(content, json_type_array))
        fields_fail(fields, FAULT_INVALID, "messages",
                    "messages[%zu].content must be a string, or an array of parts", index);
    /* A template that prints any role would show the model one that it never learnt. */
    if (strcmp(role, "developer") == 0)
        json_object_object_add(message, "role", json_object_new_string("system"));
    check_parts(fields, content, index);
    if (json_object_is_type(content, json_type_array) && json_length(content) == 0)
        json_object_object_del(message, "content");
    drop_nulls(message);
}

static void add_messages(struct fields *fields, kvc_request *request)
{
    struct json_object *messages = fields_get(fields, "messages", json_type_array);
    if (json_length(messages) == 0)
        fields_fail(fields, FAULT_INVALID, "messages", "messages must have at least one message");
    for (size_t i = 0; i < json_length(messages); i++)
        check_message(fields, json_object_array_get_idx(messages, i), i);
    json_add_to_request(request, "messages", messages);
}

/* Always, since that is what makes the daemon read calls, in the history and in the reply. */
static void add_tool_choice(struct fields *fields, kvc_request *request)
{
    struct json_object *choice = json_get(fields->body, "tool_choice");
    const char *name = json_get_string(json_get(choice, "function"), "name");
    if (name) {
        kvc_request_begin_map(request, "tool_choice");
        kvc_request_add_string(request, "name", name);
        kvc_request_end(request);
    } else if (!choice || json_object_is_type(choice, json_type_string)) {
        kvc_request_add_string(request, "tool_choice", json_object_get_string(choice) ?: "auto");
    } else {
        fields_fail(fields, FAULT_UNSUPPORTED, "tool_choice",
                    "tool_choice must be auto, none, required, or a function with a name");
    }
}

static void add_tools(struct fields *fields, kvc_request *request)
{
    struct json_object *tools = fields_get(fields, "tools", json_type_array);
    for (size_t i = 0; i < json_length(tools); i++) {
        struct json_object *tool = json_object_array_get_idx(tools, i);
        if (!json_get_string(json_get(tool, "function"), "name"))
            fields_fail(fields, FAULT_UNSUPPORTED, "tools",
                        "tools[%zu] must be a function with a name; no other kind is supported", i);
    }
    if (json_length(tools))
        json_add_to_request(request, "tools", tools);
    if (!fields_bool(fields, "parallel_tool_calls", true))
        kvc_request_add_bool(request, "parallel_tool_calls", false);
    add_tool_choice(fields, request);
    fields_refuse(fields, "functions", "use tools");
}

static void add_think(struct fields *fields, kvc_request *request)
{
    const char *effort = fields_string(fields, "reasoning_effort", NULL);
    struct json_object *own =
        fields_get(fields, "chat_template_kwargs.enable_thinking", json_type_boolean);
    struct json_object *all = fields_get(fields, "chat_template_kwargs", json_type_object);
    if (all) {
        json_object_object_foreach (all, key, value)
            if (value && value != own)
                fields_fail(fields, FAULT_UNSUPPORTED, "chat_template_kwargs",
                            "chat_template_kwargs.%.64s is not supported; only enable_thinking is",
                            key);
    }
    if (own)
        json_add_to_request(request, "think", own);
    else if (effort)
        kvc_request_add_bool(request, "think",
                             strcmp(effort, "none") != 0 && strcmp(effort, "minimal") != 0);
}

void conversation_add(struct fields *fields, kvc_request *request)
{
    add_messages(fields, request);
    add_tools(fields, request);
    add_think(fields, request);
}
