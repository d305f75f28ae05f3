#include "libkv/chat/tool_fallback.h"

#include <endian.h>

#include "common/base/checksum.h"
#include "libkv/chat/messages.h"
#include "libkv/chat/tools.h"

static void set_string(struct json_object *object, const char *key, const char *text)
{
    json_object_object_add(object, key, json_object_new_string(text));
}

static void add_content(struct buf *out, const struct json_object *message)
{
    struct json_object *content = json_get(message, "content");
    buf_add(out, json_object_get_string(content), json_object_get_string_len(content));
}

static void set_content(struct json_object *message, const struct buf *text)
{
    json_object_object_add(message, "content", message_string(text));
}

static bool wants_short_ids(const struct capabilities *capabilities)
{
    return capabilities->syntax.format->needs_short_ids;
}

static void shorten_id(struct json_object *object, const char *key)
{
    const char *id = json_get_string(object, key) ?: "";
    uint64_t number;
    memcpy(&number, checksum_extend((struct checksum){0}, id, strlen(id)).bytes, sizeof number);
    if (strlen(id) != CALL_ID_SIZE)
        set_string(object, key, call_id_from(le64toh(number)).text);
}

struct adapter {
    const struct capabilities *capabilities;
    struct json_object *schemas; /* of the tools, by name */
    struct tools_budget budget;
};

/* Templates print a function's members in the order that they have, so that is settled too. */
static void adapt_call(struct adapter *a, struct json_object *call)
{
    struct json_object *given = json_get(tools_function(call), "arguments"), *arguments = NULL;
    if (!given || json_object_is_type(given, json_type_string)) {
        CLEANUP(json_object_putp)
        struct json_object *parsed = tools_parse_arguments(
            json_object_get_string(given) ?: "", json_object_get_string_len(given), &a->budget);
        arguments = tools_canonical(parsed, json_get(a->schemas, tools_name(call)), &a->budget);
    }
    struct json_object *function = json_object_new_object();
    set_string(function, "name", tools_name(call));
    json_object_object_add(function, "arguments", arguments ?: json_object_get(given));
    json_object_object_add(call, "function", function);
    if (wants_short_ids(a->capabilities))
        shorten_id(call, "id");
}

static void adapt_message(struct adapter *a, struct json_object *message)
{
    struct json_object *calls = json_get(message, "tool_calls");
    for (size_t i = 0; i < json_length(calls); i++)
        adapt_call(a, json_object_array_get_idx(calls, i));
    if (json_length(calls) == 0)
        json_object_object_del(message, "tool_calls");
    if (!json_get(message, "content"))
        set_string(message, "content", "");
    if (wants_short_ids(a->capabilities) && json_get(message, "tool_call_id"))
        shorten_id(message, "tool_call_id");
}

static void adapt_messages(const struct capabilities *capabilities, struct json_object *messages,
                           struct json_object *tools)
{
    struct adapter adapter = {capabilities, json_object_new_object(), TOOLS_BUDGET};
    for (size_t i = 0; i < json_length(tools); i++) {
        struct json_object *tool = json_object_array_get_idx(tools, i);
        json_object_object_add(adapter.schemas, tools_name(tool),
                               json_object_get(json_get(tools_function(tool), "parameters")));
    }
    for (size_t i = 0; i < json_length(messages); i++)
        adapt_message(&adapter, json_object_array_get_idx(messages, i));
    json_object_put(adapter.schemas);
}

static void complete_tool(struct json_object *function)
{
    if (!json_get(function, "description"))
        set_string(function, "description", "");
    if (!json_get(function, "parameters"))
        json_object_object_add(function, "parameters",
                               json_literal("{\"type\": \"object\", \"properties\": {}}"));
}

static struct json_object *array_of(struct json_object *item)
{
    struct json_object *array = json_object_new_array();
    json_object_array_add(array, json_object_get(item));
    return array;
}

/* Appends a message for each of its calls. */
static void add_singly(struct json_object *out, struct json_object *message)
{
    CLEANUP(json_object_putp)
    struct json_object *calls = json_object_get(json_get(message, "tool_calls"));
    json_object_array_add(out, json_object_get(message));
    for (size_t i = 0; i < json_length(calls); i++) {
        if (i > 0)
            json_object_array_add(out, message = message_new("assistant", &(struct buf){0}));
        json_object_object_add(message, "tool_calls",
                               array_of(json_object_array_get_idx(calls, i)));
    }
}

static void spell_calls(struct json_object *message)
{
    struct json_object *calls = json_get(message, "tool_calls");
    CLEANUP(buf_free) struct buf text = {0};
    add_content(&text, message);
    for (size_t i = 0; i < json_length(calls); i++) {
        buf_printf(&text, "%s<tool_call>\n", text.size ? "\n" : "");
        json_append(&text, tools_function(json_object_array_get_idx(calls, i)), JSON_PYTHON);
        buf_add_string(&text, "\n</tool_call>");
    }
    set_content(message, &text);
    json_object_object_del(message, "tool_calls");
}

static bool is_result(const struct json_object *messages, size_t index)
{
    return messages_have_role(messages, index, "tool") ||
           messages_have_role(messages, index, "ipython");
}

/* A run of results is one message of the user's, since some templates want roles to alternate. */
static void add_spelt(struct json_object *out, struct json_object *messages)
{
    CLEANUP(buf_free) struct buf results = {0};
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        if (!is_result(messages, i)) {
            if (json_get(message, "tool_calls"))
                spell_calls(message);
            json_object_array_add(out, json_object_get(message));
            continue;
        }
        buf_printf(&results, "%s<tool_response>\n", results.size ? "\n" : "");
        add_content(&results, message);
        buf_add_string(&results, "\n</tool_response>");
        if (!is_result(messages, i + 1)) {
            /* Or a small model repeats its call. In the system message, it would spoil calls. */
            buf_add_string(&results, "\nIf that is enough, answer in plain words.");
            json_object_array_add(out, message_new("user", &results));
            buf_truncate(&results, 0);
        }
    }
}

static void describe_tools(struct json_object *message, struct json_object *tools)
{
    CLEANUP(buf_free) struct buf text = {0};
    buf_add_string(&text, "You can call these functions:\n<tools>\n");
    for (size_t i = 0; i < json_length(tools); i++) {
        json_append(&text, tools_function(json_object_array_get_idx(tools, i)), JSON_PYTHON);
        buf_add_string(&text, "\n");
    }
    buf_add_string(&text, "</tools>\nTo call one, write:\n<tool_call>\n"
                          "{\"name\": NAME, \"arguments\": OBJECT}\n</tool_call>");
    if (json_object_get_string_len(json_get(message, "content")) > 0)
        buf_add_string(&text, "\n\n");
    add_content(&text, message);
    set_content(message, &text);
}

void tool_fallback_apply(const struct capabilities *capabilities, struct json_object *messages,
                         struct json_object *tools)
{
    size_t n = json_length(messages);
    adapt_messages(capabilities, messages, tools);
    for (size_t i = 0; capabilities->needs_whole_tools && i < json_length(tools); i++)
        complete_tool(tools_function(json_object_array_get_idx(tools, i)));
    if (capabilities->knows_calls && !capabilities->takes_one_call)
        return;

    CLEANUP(json_object_putp) struct json_object *rewritten = json_object_new_array();
    if (capabilities->knows_calls) {
        for (size_t i = 0; i < n; i++)
            add_singly(rewritten, json_object_array_get_idx(messages, i));
    } else {
        if (json_length(tools) > 0 && !messages_instruct(messages, 0))
            json_object_array_add(rewritten, message_new("system", &(struct buf){0}));
        add_spelt(rewritten, messages);
        if (json_length(tools) > 0)
            describe_tools(json_object_array_get_idx(rewritten, 0), tools);
    }
    messages_replace(messages, rewritten);
}
