#include "libkv/jinja/access.h"

#include "libkv/jinja/builtin.h"
#include "libkv/jinja/interp.h"

static struct value missing(struct value object, struct str *name)
{
    return (struct value){.type = VALUE_UNDEFINED, .parent_type = object.type, .string = name};
}

struct value access_attribute(struct vm *vm, struct value object, struct str *name)
{
    value_need_defined(vm, object);
    const struct builtin *method = builtin_method(object, name);
    if (method && !method->run)
        return missing(object, name);
    if (method)
        return builtin_bind(vm, method, object);

    struct value found = ABSENT;
    if (object.type == VALUE_DICT || object.type == VALUE_NAMESPACE)
        found = dict_get(vm, object.dict, value_string(name));
    else if (object.type == VALUE_LOOP)
        found = loop_attribute(object.loop, name);
    else if (object.type == VALUE_CYCLER && str_is(name, "current"))
        found = array_at(object.cycler->items, object.cycler->index);
    else if (object.type == VALUE_TUPLE && object.array->is_group)
        found = str_is(name, "grouper") ? array_at(object.array, 0)
                : str_is(name, "list")  ? array_at(object.array, 1)
                                        : ABSENT;
    return value_or(found, missing(object, name));
}

static struct value element(struct vm *vm, struct value object, int64_t index)
{
    int64_t length = (int64_t)value_length(vm, object);
    if (index < -length || index >= length)
        return missing(object, NULL);
    index += index < 0 ? length : 0;
    if (object.type != VALUE_STRING)
        return array_at(object.array, index);
    size_t from = str_offset(vm, object.string, index), to = from;
    str_next(vm, object.string, &to);
    return value_string_like(object, str_sub(vm, object.string, from, to));
}

struct value access_item(struct vm *vm, struct value object, struct value key)
{
    value_need_defined(vm, object);
    if (object.type == VALUE_DICT && key.type != VALUE_LIST && key.type != VALUE_DICT) {
        struct value found = dict_get(vm, object.dict, key);
        if (found.type != VALUE_ABSENT)
            return found;
    }
    if (key.type == VALUE_STRING)
        return access_attribute(vm, object, key.string);
    if (value_is_integer(key) && (object.type == VALUE_STRING || value_is_sequence(object)))
        return element(vm, object, value_as_int(vm, key));
    return missing(object, NULL);
}

static struct value item_or(struct vm *vm, struct value object, struct value key,
                            struct value otherwise)
{
    struct value item = access_item(vm, object, key);
    return item.type == VALUE_UNDEFINED && value_is_given(otherwise) ? otherwise : item;
}

struct value access_path(struct vm *vm, struct value object, struct value path)
{
    return access_path_or(vm, object, path, ABSENT);
}

struct value access_path_or(struct vm *vm, struct value object, struct value path,
                            struct value otherwise)
{
    if (path.type != VALUE_STRING)
        return value_is_given(path) ? item_or(vm, object, path, otherwise) : object;
    struct str *str = path.string;
    vm_charge(vm, str->size);
    for (size_t from = 0, to; from <= str->size; from = to + 1) {
        int64_t index = 0;
        for (to = from; to < str->size && str->bytes[to] != '.'; to++) {
            int digit = str->bytes[to] - '0';
            index = index < 0 || digit < 0 || digit > 9 ? -1 : MIN(index * 10 + digit, INT32_MAX);
        }
        struct value key = path;
        if (index >= 0 && to > from)
            key = value_int(index);
        else if (to - from < str->size)
            key = value_string(str_sub(vm, str, from, to));
        object = item_or(vm, object, key, otherwise);
    }
    return object;
}

static int64_t clamp(struct vm *vm, struct value bound, int64_t length, bool backwards)
{
    int64_t index = value_as_int(vm, bound);
    return index < 0 ? MAX(index + length, -backwards) : MIN(index, length - backwards);
}

static struct str *slice_string(struct vm *vm, struct str *str, int64_t first, int64_t step,
                                size_t n)
{
    size_t at = n ? str_offset(vm, str, first) : 0;
    if (step == 1 || !n)
        return str_sub(vm, str, at, n ? str_offset(vm, str, first + n) : 0);
    struct str_builder out = {.vm = vm};
    for (;;) {
        size_t end = at;
        str_next(vm, str, &end);
        str_add_part(&out, str, at, end);
        if (--n == 0)
            return str_finish(&out);
        for (int64_t i = 0; i < llabs(step); i++)
            (step > 0 ? str_next : str_previous)(vm, str, &at);
    }
}

struct value access_slice(struct vm *vm, struct value object, struct value start, struct value stop,
                          struct value step)
{
    if (object.type != VALUE_STRING && !value_is_sequence(object))
        value_fail_type(vm, object, "something to slice");
    int64_t length = (int64_t)value_length(vm, object);
    int64_t stride = value_is_given(step) ? value_as_int(vm, step) : 1;
    if (stride == 0)
        vm_fail(vm, "a slice's step is zero");
    stride = MAX(stride, -INT64_MAX);

    bool backwards = stride < 0;
    int64_t first = clamp(vm, value_is_given(start) ? start : value_int(backwards ? INT64_MAX : 0),
                          length, backwards);
    int64_t end =
        clamp(vm, value_is_given(stop) ? stop : value_int(backwards ? INT64_MIN : INT64_MAX),
              length, backwards);
    int64_t span = backwards ? first - end : end - first;
    size_t n = span > 0 ? (size_t)((span - 1) / llabs(stride) + 1) : 0;
    if (object.type == VALUE_STRING)
        return value_string_like(object, slice_string(vm, object.string, first, stride, n));
    return value_array(object.type, array_slice(vm, object.array, first, stride, n));
}
