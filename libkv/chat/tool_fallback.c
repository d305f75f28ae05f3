#include "libkv/chat/tool_fallback.h"

#include <endian.h>
#include <string.h>

#include "common/base/checksum.h"
#include "libkv/chat/arguments.h"
#include "libkv/chat/formats/json_calls.h"
#include "libkv/chat/formats/tools.h"

/* Normalising, which every template gets */

struct normalizer {
    bool needs_short_ids;
    struct json_object *schemas; /* maps each tool's name to its parameters */
    struct arguments_budget budget;
};

static bool needs_new_id(const struct normalizer *normalizer, const char *id)
{
    return normalizer->needs_short_ids && strlen(id) != CALL_ID_SIZE;
}

/* A hash, so that a call and its result still have the same id. */
static struct call_id short_id(const char *id)
{
    uint64_t number;
    memcpy(&number, checksum_extend((struct checksum){0}, id, strlen(id)).bytes, sizeof number);
    return call_id_from(le64toh(number));
}

static void normalize_call(struct normalizer *normalizer, struct message *message, size_t index)
{
    struct tool_call call = message_call(message, index);
    struct json_object *arguments = NULL;
    if (!call.arguments || json_object_is_type(call.arguments, json_type_string)) {
        CLEANUP(json_object_putp)
        struct json_object *parsed =
            arguments_parse(json_object_get_string(call.arguments) ?: "",
                            json_object_get_string_len(call.arguments), &normalizer->budget);
        arguments = arguments_canonical(parsed, json_get(normalizer->schemas, call.name),
                                        &normalizer->budget);
    }
    message_normalize_call(message, index, arguments ?: json_object_get(call.arguments));
    if (needs_new_id(normalizer, call.id))
        message_set_call_id(message, index, short_id(call.id).text);
}

/* Templates trip over an empty list of calls, and over content that is null. */
static void normalize_message(struct normalizer *normalizer, struct message *message)
{
    for (size_t i = 0; i < message->n_calls; i++)
        normalize_call(normalizer, message, i);
    if (message->n_calls == 0)
        message_set_calls(message, NULL, 0, 0);
    if (message->content_kind == CONTENT_NONE)
        message_set_content(message, &(struct buf){0});
    if (message->tool_call_id && needs_new_id(normalizer, message->tool_call_id))
        message_set_tool_call_id(message, short_id(message->tool_call_id).text);
}

static void normalize_messages(const struct call_format *format, struct messages *messages,
                               struct json_object *tools)
{
    struct normalizer normalizer = {format->needs_short_ids, json_object_new_object(),
                                    ARGUMENTS_BUDGET};
    for (size_t i = 0; i < json_length(tools); i++) {
        struct json_object *tool = json_object_array_get_idx(tools, i);
        json_object_object_add(normalizer.schemas, tool_name(tool),
                               json_object_get(tool_parameters(tool)));
    }
    for (size_t i = 0; i < messages->n; i++)
        normalize_message(&normalizer, &messages->items[i]);
    json_object_put(normalizer.schemas);
}

/* For templates with restrictions */

static void complete_tool(struct json_object *tool)
{
    struct json_object *function = tool_function(tool);
    if (!json_get(function, "description"))
        json_object_object_add(function, "description", json_object_new_string(""));
    if (!tool_parameters(tool))
        json_object_object_add(function, "parameters",
                               json_literal("{\"type\": \"object\", \"properties\": {}}"));
}

/* A message keeps its first call, and each further call gets an assistant message of its own. */
static struct messages with_one_call_each(const struct messages *messages)
{
    struct messages out = {0};
    for (size_t i = 0; i < messages->n; i++) {
        const struct message *message = &messages->items[i];
        if (message->n_calls == 0)
            messages_add(&out, message_ref(message));
        for (size_t call = 0; call < message->n_calls; call++) {
            struct message single =
                call == 0 ? message_copy(message) : message_new(ROLE_ASSISTANT, &(struct buf){0});
            message_set_calls(&single, message, call, 1);
            messages_add(&out, single);
        }
    }
    return out;
}

/* For templates without a call format */

static void add_content(struct buf *out, const struct message *message)
{
    buf_add(out, message->content.bytes, message->content.size);
}

static void move_calls_to_content(struct message *message)
{
    CLEANUP(buf_free) struct buf text = {0};
    add_content(&text, message);
    for (size_t i = 0; i < message->n_calls; i++) {
        struct tool_call call = message_call(message, i);
        CLEANUP(buf_free) struct buf arguments = {0};
        json_append(&arguments, call.arguments, JSON_PYTHON);
        buf_printf(&text, "%s<tool_call>\n", text.size ? "\n" : "");
        json_calls_write(call.name, "arguments", &arguments, true, &text);
        buf_add_string(&text, "\n</tool_call>");
    }
    message_set_content(message, &text);
    message_set_calls(message, NULL, 0, 0);
}

/* Consecutive results become one user message, since some templates want roles to alternate. */
static struct messages with_calls_as_text(struct messages *messages)
{
    struct messages out = {0};
    CLEANUP(buf_free) struct buf results = {0};
    for (size_t i = 0; i < messages->n; i++) {
        struct message *message = &messages->items[i];
        if (!role_is_tool_result(message->role)) {
            if (message->n_calls)
                move_calls_to_content(message);
            messages_add(&out, message_ref(message));
            continue;
        }
        buf_printf(&results, "%s<tool_response>\n", results.size ? "\n" : "");
        add_content(&results, message);
        buf_add_string(&results, "\n</tool_response>");
        if (i + 1 == messages->n || !role_is_tool_result(message[1].role)) {
            /*
             * Without this line, a small model repeats its call. In the system message, the line
             * would make the model's calls worse.
             */
            buf_add_string(&results, "\nIf that is enough, answer in plain words.");
            messages_add(&out, message_new(ROLE_USER, &results));
            buf_truncate(&results, 0);
        }
    }
    return out;
}

/* The description goes at the start of the first instruction, which is added if there is none. */
static void describe_tools(struct messages *messages, struct json_object *tools)
{
    if (!role_is_instruction(messages->items[0].role))
        messages_insert(messages, 0, message_new(ROLE_SYSTEM, &(struct buf){0}));
    struct message *system = &messages->items[0];
    CLEANUP(buf_free) struct buf text = {0};
    buf_add_string(&text, "You can call these functions:\n<tools>\n");
    for (size_t i = 0; i < json_length(tools); i++) {
        json_append(&text, tool_function(json_object_array_get_idx(tools, i)), JSON_PYTHON);
        buf_add_string(&text, "\n");
    }
    buf_add_string(&text, "</tools>\nTo call one, write:\n<tool_call>\n"
                          "{\"name\": NAME, \"arguments\": OBJECT}\n</tool_call>");
    if (system->content.size > 0)
        buf_add_string(&text, "\n\n");
    add_content(&text, system);
    message_set_content(system, &text);
}

static void replace(struct messages *messages, struct messages rewritten)
{
    messages_free(messages);
    *messages = rewritten;
}

void tool_fallback_apply(const struct capabilities *capabilities, struct messages *messages,
                         struct json_object *tools)
{
    normalize_messages(capabilities->syntax.format, messages, tools);
    for (size_t i = 0; capabilities->needs_complete_tools && i < json_length(tools); i++)
        complete_tool(json_object_array_get_idx(tools, i));
    if (capabilities->needs_single_calls)
        replace(messages, with_one_call_each(messages));
    if (!capabilities->knows_calls) {
        replace(messages, with_calls_as_text(messages));
        if (json_length(tools) > 0)
            describe_tools(messages, tools);
    }
}
