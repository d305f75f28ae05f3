#include "libkv/chat/conversation.h"

#include <errno.h>
#include <stdio.h>

#include "common/base/utf8.h"
#include "libkv/jinja/array.h"
#include "libkv/jinja/dict.h"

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

static int check_role(struct json_object *role, size_t index, struct error *error)
{
    static const char *const roles[] = {"system",    "developer", "user",
                                        "assistant", "tool",      "ipython"};
    if (!role)
        return error_set(error, EINVAL, "messages[%zu].role is missing", index);
    if (!json_object_is_type(role, json_type_string))
        return error_set(error, EINVAL, "messages[%zu].role must be a string, not %s", index,
                         type_name(role));
    const struct str name = {.bytes = json_object_get_string(role),
                             .size = json_object_get_string_len(role)};
    for (size_t i = 0; i < ARRAY_SIZE(roles); i++)
        if (str_is(&name, roles[i]))
            return 0;
    return error_set(error, EINVAL,
                     "messages[%zu].role must be system, developer, user, assistant, tool or "
                     "ipython, not '%.64s'",
                     index, name.bytes);
}

/* `name` is the path of `array`, for messages. */
static int check_objects(struct json_object *array, const char *name, struct error *error)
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

static int check_member_objects(struct json_object *message, size_t index, const char *key,
                                struct error *error)
{
    struct json_object *array = json_get(message, key);
    char name[64];
    snprintf(name, sizeof name, "messages[%zu].%s", index, key);
    return array ? check_objects(array, name, error) : 0;
}

static int check_content(struct json_object *message, size_t index, struct error *error)
{
    struct json_object *content = json_get(message, "content");
    if (!content || json_object_is_type(content, json_type_string))
        return 0;
    if (json_object_is_type(content, json_type_array))
        return check_member_objects(message, index, "content", error);
    return error_set(error, EINVAL,
                     "messages[%zu].content must be a string, an array of parts or null, not %s",
                     index, type_name(content));
}

int conversation_check(struct json_object *messages, struct json_object *tools, struct error *error)
{
    int r = check_objects(messages, "messages", error);
    if (r == 0 && json_length(messages) == 0)
        return error_set(error, EINVAL, "messages is empty");
    for (size_t i = 0; r == 0 && i < json_length(messages); i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        r = check_role(json_get(message, "role"), i, error);
        if (r == 0)
            r = check_content(message, i, error);
        if (r == 0)
            r = check_member_objects(message, i, "tool_calls", error);
    }
    return r == 0 && tools ? check_objects(tools, "tools", error) : r;
}

/* All of the interpreter relies on valid UTF-8, so it is not taken on trust. */
static struct value import_string(struct vm *vm, const char *bytes, size_t size)
{
    if (utf8_valid_prefix(bytes, size) < size)
        vm_fail(vm, "a message or a tool holds invalid UTF-8");
    return value_string(str_new(vm, bytes, size, false));
}

static struct value import_integer(struct json_object *json)
{
    struct value value = value_int(json_object_get_int64(json));
    if (value.integer == INT64_MAX) {
        value.integer = (int64_t)json_object_get_uint64(json);
        value.huge = value.integer < 0;
    }
    return value;
}

static struct value import_array(struct vm *vm, struct json_object *json,
                                 struct value (*import)(struct vm *, struct json_object *))
{
    struct array *array = array_new(vm, json_length(json));
    vm_enter(vm);
    for (size_t i = 0; i < json_length(json); i++)
        array_add(vm, array, import(vm, json_object_array_get_idx(json, i)));
    vm_leave(vm);
    return value_array(VALUE_LIST, array);
}

static struct value import_members(struct vm *vm, struct dict *dict, struct json_object *json,
                                   bool with_nulls)
{
    vm_enter(vm);
    json_object_object_foreach (json, key, member)
        if (member || with_nulls)
            dict_set(vm, dict, import_string(vm, key, strlen(key)),
                     conversation_import(vm, member));
    vm_leave(vm);
    return value_dict(dict);
}

struct value conversation_import(struct vm *vm, struct json_object *json)
{
    switch (json_object_get_type(json)) {
    case json_type_boolean:
        return value_tainted(value_bool(json_object_get_boolean(json)), true);
    case json_type_int:
        return value_tainted(import_integer(json), true);
    case json_type_double:
        return value_tainted(value_float(json_object_get_double(json)), true);
    case json_type_string:
        return import_string(vm, json_object_get_string(json), json_object_get_string_len(json));
    case json_type_array:
        return import_array(vm, json, conversation_import);
    case json_type_object:
        return import_members(vm, dict_new(vm), json, true);
    default:
        return value_tainted(NONE, true);
    }
}

/* As transformers does, drops null members and offers reasoning under the names that templates
 * read. */
static struct value import_message(struct vm *vm, struct json_object *json)
{
    struct json_object *found = json_get(json, "reasoning_content") ?: json_get(json, "thinking") ?: json_get(json, "reasoning");
    struct value reasoning = conversation_import(vm, found);
    struct dict *message = dict_new(vm);
    if (found)
        dict_set_name(vm, message, "thinking", reasoning);
    import_members(vm, message, json, false);
    if (found)
        dict_set_name(vm, message, "reasoning_content", reasoning);
    dict_get_name(vm, message, "role").string->trusted = true;
    return value_dict(message);
}

struct value conversation_import_messages(struct vm *vm, struct json_object *messages)
{
    return import_array(vm, messages, import_message);
}
