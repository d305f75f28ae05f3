#include "libkv/chat/message.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "libkv/chat/formats/tools.h"

static const char *const role_names[] = {
    [ROLE_SYSTEM] = "system",       [ROLE_DEVELOPER] = "developer", [ROLE_USER] = "user",
    [ROLE_ASSISTANT] = "assistant", [ROLE_TOOL] = "tool",           [ROLE_IPYTHON] = "ipython",
};

/* Reading */

static struct text_view text_of(struct json_object *value)
{
    if (!json_object_is_type(value, json_type_string))
        return (struct text_view){"", 0};
    return (struct text_view){json_object_get_string(value), json_object_get_string_len(value)};
}

/* Returns an enum role, or -1. */
static int find_role(struct json_object *value)
{
    struct text_view name = text_of(value);
    for (size_t i = 0; i < ARRAY_SIZE(role_names); i++)
        if (name.size == strlen(role_names[i]) && strcmp(name.bytes, role_names[i]) == 0)
            return (int)i;
    return -1;
}

struct message message_adopt(struct json_object *json)
{
    struct json_object *content = json_get(json, "content");
    struct json_object *call_id = json_get(json, "tool_call_id");
    struct json_object *reasoning = json_get(json, "reasoning_content");
    reasoning = reasoning ?: json_get(json, "thinking");
    return (struct message){
        .role = find_role(json_get(json, "role")),
        .content_kind = !content                                         ? CONTENT_NONE
                        : json_object_is_type(content, json_type_string) ? CONTENT_STRING
                                                                         : CONTENT_PARTS,
        .content = text_of(content),
        .n_parts = json_length(content),
        .n_calls = json_length(json_get(json, "tool_calls")),
        .reasoning = reasoning ?: json_get(json, "reasoning"),
        .tool_call_id = call_id ? text_of(call_id).bytes : NULL,
        .json = json,
    };
}

static struct json_object *part_at(const struct message *message, size_t index)
{
    return json_object_array_get_idx(json_get(message->json, "content"), index);
}

static struct json_object *call_at(const struct message *message, size_t index)
{
    return json_object_array_get_idx(json_get(message->json, "tool_calls"), index);
}

struct text_view message_text(const struct message *message, size_t index)
{
    return message->n_parts ? text_of(json_get(part_at(message, index), "text")) : message->content;
}

struct tool_call message_call(const struct message *message, size_t index)
{
    struct json_object *call = call_at(message, index);
    return (struct tool_call){text_of(json_get(call, "id")).bytes, tool_name(call),
                              json_get(tool_function(call), "arguments")};
}

char *message_calls_to_string(const struct message *message)
{
    return message->n_calls ? json_to_string(json_get(message->json, "tool_calls"), JSON_MINIMAL)
                            : NULL;
}

/* Checking */

static const char *type_name(struct json_object *json)
{
    static const char *const names[] = {
        [json_type_null] = "null",        [json_type_boolean] = "a boolean",
        [json_type_double] = "a number",  [json_type_int] = "a number",
        [json_type_object] = "an object", [json_type_array] = "an array",
        [json_type_string] = "a string",
    };
    return names[json_object_get_type(json)];
}

int check_object_array(struct json_object *array, const char *name, struct error *error)
{
    if (!json_object_is_type(array, json_type_array))
        return error_set(error, EINVAL, "%s must be an array, not %s", name, type_name(array));
    for (size_t i = 0; i < json_length(array); i++) {
        struct json_object *item = json_object_array_get_idx(array, i);
        if (!json_object_is_type(item, json_type_object))
            return error_set(error, EINVAL, "%s[%zu] must be an object, not %s", name, i,
                             type_name(item));
    }
    return 0;
}

static int check_role(struct json_object *role, size_t index, struct error *error)
{
    if (!role)
        return error_set(error, EINVAL, "messages[%zu].role is missing", index);
    if (!json_object_is_type(role, json_type_string))
        return error_set(error, EINVAL, "messages[%zu].role must be a string, not %s", index,
                         type_name(role));
    if (find_role(role) < 0)
        return error_set(error, EINVAL,
                         "messages[%zu].role must be system, developer, user, assistant, tool or "
                         "ipython, not '%.64s'",
                         index, json_object_get_string(role));
    return 0;
}

static int check_optional_array(struct json_object *json, size_t index, const char *key,
                                struct error *error)
{
    char name[64];
    if (!json_get(json, key))
        return 0;
    snprintf(name, sizeof name, "messages[%zu].%s", index, key);
    return check_object_array(json_get(json, key), name, error);
}

static int check_content(struct json_object *json, size_t index, struct error *error)
{
    struct json_object *content = json_get(json, "content");
    if (!content || json_object_is_type(content, json_type_string))
        return 0;
    if (json_object_is_type(content, json_type_array))
        return check_optional_array(json, index, "content", error);
    return error_set(error, EINVAL,
                     "messages[%zu].content must be a string, an array of parts or null, not %s",
                     index, type_name(content));
}

int message_parse(struct json_object *json, size_t index, struct message *out, struct error *error)
{
    int r;
    if ((r = check_role(json_get(json, "role"), index, error)) < 0 ||
        (r = check_content(json, index, error)) < 0 ||
        (r = check_optional_array(json, index, "tool_calls", error)) < 0)
        return r;
    *out = message_adopt(json_object_get(json));
    return 0;
}

/* Making and changing */

/* Like `message`, but backed by `json`, which the result takes over. */
static struct message with_json(const struct message *message, struct json_object *json)
{
    struct message result = message_adopt(json);
    result.ids = message->ids;
    return result;
}

/* Takes over `value`. An existing key keeps its place, and a new key goes last. */
static void set_member(struct message *message, const char *key, struct json_object *value)
{
    json_object_object_add(message->json, key, value);
    *message = with_json(message, message->json);
}

static struct json_object *new_string(const struct buf *text)
{
    return json_object_new_string_len(buf_string(text), (int)text->size);
}

struct message message_new(enum role role, const struct buf *content)
{
    struct message message = {.json = json_object_new_object()};
    message_set_role(&message, role);
    message_set_content(&message, content);
    return message;
}

void message_free(struct message *message)
{
    json_object_put(message->json);
    *message = (struct message){0};
}

struct message message_ref(const struct message *message)
{
    json_object_get(message->json);
    return *message;
}

struct message message_copy(const struct message *message)
{
    struct json_object *copy = json_object_new_object();
    json_object_object_foreach (message->json, key, member)
        json_object_object_add(copy, key, json_object_get(member));
    return with_json(message, copy);
}

struct message message_copy_deep(const struct message *message)
{
    struct json_object *copy = NULL;
    json_object_deep_copy(message->json, &copy, NULL);
    return with_json(message, copy);
}

void message_set_role(struct message *message, enum role role)
{
    set_member(message, "role", json_object_new_string(role_names[role]));
}

void message_set_reasoning(struct message *message, const struct buf *text)
{
    set_member(message, "reasoning_content", new_string(text));
}

void message_set_tool_call_id(struct message *message, const char *id)
{
    set_member(message, "tool_call_id", json_object_new_string(id));
}

void message_set_content(struct message *message, const struct buf *text)
{
    set_member(message, "content", new_string(text));
}

void message_set_text(struct message *message, size_t index, const struct buf *text)
{
    if (message->n_parts)
        json_object_object_add(part_at(message, index), "text", new_string(text));
    else
        message_set_content(message, text);
}

void message_insert_part(struct message *message, size_t index, const struct buf *text)
{
    struct json_object *part = json_object_new_object(), *parts = json_object_new_array();
    json_object_object_add(part, "type", json_object_new_string("text"));
    json_object_object_add(part, "text", new_string(text));
    for (size_t i = 0; i < index; i++)
        json_object_array_add(parts, json_object_get(part_at(message, i)));
    json_object_array_add(parts, part);
    for (size_t i = index; i < message->n_parts; i++)
        json_object_array_add(parts, json_object_get(part_at(message, i)));
    set_member(message, "content", parts);
}

void message_set_one_part(struct message *message, const struct buf *text)
{
    set_member(message, "content", NULL);
    message_insert_part(message, 0, text);
}

void message_join_parts(struct message *message)
{
    CLEANUP(buf_free) struct buf joined = {0};
    for (size_t i = 0; i < message->n_parts; i++) {
        if (!json_get_string(part_at(message, i), "text"))
            return;
        struct text_view text = message_text(message, i);
        buf_add_string(&joined, i > 0 ? "\n" : "");
        buf_add(&joined, text.bytes, text.size);
    }
    if (message->n_parts)
        message_set_content(message, &joined);
}

static struct json_object *new_function(const char *name, struct json_object *arguments)
{
    struct json_object *function = json_object_new_object();
    json_object_object_add(function, "name", json_object_new_string(name));
    json_object_object_add(function, "arguments", arguments);
    return function;
}

void message_add_call(struct message *message, struct tool_call call)
{
    struct json_object *json = json_object_new_object();
    json_object_object_add(json, "id", json_object_new_string(call.id));
    json_object_object_add(json, "type", json_object_new_string("function"));
    json_object_object_add(json, "function", new_function(call.name, call.arguments));
    if (message->n_calls == 0)
        set_member(message, "tool_calls", json_object_new_array());
    json_object_array_add(json_get(message->json, "tool_calls"), json);
    message->n_calls++;
}

void message_set_calls(struct message *message, const struct message *from, size_t first, size_t n)
{
    if (n == 0) {
        json_object_object_del(message->json, "tool_calls");
        message->n_calls = 0;
        return;
    }
    struct json_object *calls = json_object_new_array();
    for (size_t i = first; i < first + n; i++)
        json_object_array_add(calls, json_object_get(call_at(from, i)));
    set_member(message, "tool_calls", calls);
}

void message_set_call_id(struct message *message, size_t index, const char *id)
{
    json_object_object_add(call_at(message, index), "id", json_object_new_string(id));
}

void message_set_call_arguments(struct message *message, size_t index,
                                struct json_object *arguments)
{
    json_object_object_add(tool_function(call_at(message, index)), "arguments", arguments);
}

void message_normalize_call(struct message *message, size_t index, struct json_object *arguments)
{
    struct json_object *call = call_at(message, index);
    json_object_object_add(call, "function", new_function(tool_name(call), arguments));
}

/* Lists */

int messages_parse(struct json_object *array, struct messages *out, struct error *error)
{
    int r = check_object_array(array, "messages", error);
    if (r >= 0 && json_length(array) == 0)
        return error_set(error, EINVAL, "messages is empty");
    for (size_t i = 0; r >= 0 && i < json_length(array); i++) {
        struct message message;
        if ((r = message_parse(json_object_array_get_idx(array, i), i, &message, error)) >= 0)
            messages_add(out, message);
    }
    return r;
}

void messages_free(struct messages *messages)
{
    for (size_t i = 0; i < messages->n; i++)
        message_free(&messages->items[i]);
    free(messages->items);
    *messages = (struct messages){0};
}

void messages_insert(struct messages *messages, size_t index, struct message message)
{
    struct message *items = GROW(messages->items, messages->capacity, messages->n + 1);
    memmove(&items[index + 1], &items[index], (messages->n++ - index) * sizeof *items);
    items[index] = message;
}

void messages_add(struct messages *messages, struct message message)
{
    messages_insert(messages, messages->n, message);
}
