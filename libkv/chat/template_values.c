#include "libkv/chat/template_values.h"

#include "common/base/utf8.h"
#include "libkv/jinja/array.h"
#include "libkv/jinja/dict.h"

/* The whole interpreter relies on valid UTF-8, so every string is checked here. */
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

static struct value import_array(struct vm *vm, struct json_object *json)
{
    struct array *array = array_new(vm, json_length(json));
    vm_enter(vm);
    for (size_t i = 0; i < json_length(json); i++)
        array_add(vm, array, value_from_json(vm, json_object_array_get_idx(json, i)));
    vm_leave(vm);
    return value_array(VALUE_LIST, array);
}

static struct value import_members(struct vm *vm, struct dict *dict, struct json_object *json,
                                   bool with_nulls)
{
    vm_enter(vm);
    json_object_object_foreach (json, key, member)
        if (member || with_nulls)
            dict_set(vm, dict, import_string(vm, key, strlen(key)), value_from_json(vm, member));
    vm_leave(vm);
    return value_dict(dict);
}

struct value value_from_json(struct vm *vm, struct json_object *json)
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
        return import_array(vm, json);
    case json_type_object:
        return import_members(vm, dict_new(vm), json, true);
    default:
        return value_tainted(NONE, true);
    }
}

/*
 * As transformers does, drops null members, and offers the reasoning under both of the names that
 * templates read.
 */
static struct value import_message(struct vm *vm, const struct message *message)
{
    struct value reasoning = value_from_json(vm, message->reasoning);
    struct dict *dict = dict_new(vm);
    if (message->reasoning)
        dict_set_name(vm, dict, "thinking", reasoning);
    import_members(vm, dict, message->json, false);
    if (message->reasoning)
        dict_set_name(vm, dict, "reasoning_content", reasoning);
    dict_get_name(vm, dict, "role").string->trusted = true;
    return value_dict(dict);
}

struct value value_from_messages(struct vm *vm, const struct messages *messages)
{
    struct array *array = array_new(vm, messages->n);
    vm_enter(vm);
    for (size_t i = 0; i < messages->n; i++)
        array_add(vm, array, import_message(vm, &messages->items[i]));
    vm_leave(vm);
    return value_array(VALUE_LIST, array);
}
