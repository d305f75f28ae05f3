/* The methods of lists and dicts. Mutating methods are listed so that the sandbox refuses them. */
#include "libkv/jinja/builtin.h"

static struct value copy(struct call *call)
{
    return call->self;
}

static struct value count(struct call *call)
{
    int64_t n = 0;
    for (size_t i = 0; i < call->self.array->n; i++)
        n += value_equal(call->vm, array_at(call->self.array, i), call->arg[0]);
    return value_int(n);
}

static struct value index_of(struct call *call)
{
    ssize_t index = array_find(call->vm, call->self.array, call->arg[0]);
    if (index < 0)
        vm_fail(call->vm, "the value is not in the %s", value_type_name(call->self));
    return value_int(index);
}

static struct value get(struct call *call)
{
    return value_or(dict_get(call->vm, call->self.dict, call->arg[0]),
                    value_or(call->arg[1], NONE));
}

static struct value view(struct call *call)
{
    return value_array(call->variant, dict_view(call->vm, call->self.dict, call->variant));
}

const struct builtin method_list_table[] = {
    {"copy", copy, "", 0},
    {"count", count, "value", 0},
    {"index", index_of, "value", 0},
    {.name = "append"},
    {.name = "clear"},
    {.name = "extend"},
    {.name = "insert"},
    {.name = "pop"},
    {.name = "remove"},
    {.name = "reverse"},
    {.name = "sort"},
    {0},
};

const struct builtin method_dict_table[] = {
    {"copy", copy, "", 0},
    {"get", get, "key default?", 0},
    {"items", view, "", VALUE_ITEMS},
    {"keys", view, "", VALUE_KEYS},
    {"values", view, "", VALUE_VALUES},
    {.name = "clear"},
    {.name = "pop"},
    {.name = "popitem"},
    {.name = "setdefault"},
    {.name = "update"},
    {0},
};
