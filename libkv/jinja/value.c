#include "libkv/jinja/value.h"

#include "libkv/jinja/array.h"
#include "libkv/jinja/dict.h"

const char *value_type_name(struct value value)
{
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",   [VALUE_UNDEFINED] = "undefined",
        [VALUE_NONE] = "none",        [VALUE_BOOL] = "bool",
        [VALUE_INT] = "int",          [VALUE_FLOAT] = "float",
        [VALUE_STRING] = "str",       [VALUE_LIST] = "list",
        [VALUE_TUPLE] = "tuple",      [VALUE_RANGE] = "range",
        [VALUE_KEYS] = "dict_keys",   [VALUE_VALUES] = "dict_values",
        [VALUE_ITEMS] = "dict_items", [VALUE_ITERATOR] = "generator",
        [VALUE_DICT] = "dict",        [VALUE_NAMESPACE] = "namespace",
        [VALUE_LOOP] = "loop",        [VALUE_CYCLER] = "cycler",
        [VALUE_MACRO] = "macro",      [VALUE_FUNCTION] = "function",
    };
    return names[value.type];
}

bool value_truth(struct value value)
{
    switch (value.type) {
    case VALUE_ABSENT ... VALUE_NONE:
        return false;
    case VALUE_BOOL ... VALUE_INT:
        return value.integer != 0;
    case VALUE_FLOAT:
        return value.real != 0;
    case VALUE_STRING:
        return value.string->size > 0;
    case VALUE_LIST ... VALUE_ITEMS:
        return value.array->n > 0;
    case VALUE_DICT:
        return value.dict->n > 0;
    default:
        return true;
    }
}

/* A long double, so that integers and floats compare exactly. */
static long double exact(struct value number)
{
    if (number.type == VALUE_FLOAT)
        return number.real;
    return number.huge ? (long double)(uint64_t)number.integer : (long double)number.integer;
}

static size_t common_prefix(struct vm *vm, const struct array *a, const struct array *b)
{
    size_t n = 0;
    vm_enter(vm);
    while (n < a->n && n < b->n && value_equal(vm, array_at(a, n), array_at(b, n)))
        n++;
    vm_leave(vm);
    return n;
}

static bool is_subset(struct vm *vm, const struct array *items, struct value container)
{
    size_t n = 0;
    vm_enter(vm);
    while (n < items->n && value_contains(vm, container, array_at(items, n)))
        n++;
    vm_leave(vm);
    return n == items->n;
}

static bool dicts_equal(struct vm *vm, const struct dict *a, const struct dict *b)
{
    bool equal = a->n == b->n;
    vm_enter(vm);
    for (size_t i = 0; equal && i < a->n; i++)
        equal = value_equal(vm, a->entries[i].value, dict_get(vm, b, a->entries[i].key));
    vm_leave(vm);
    return equal;
}

bool value_equal(struct vm *vm, struct value a, struct value b)
{
    vm_charge(vm, 1);
    if (value_is_number(a) && value_is_number(b))
        return exact(a) == exact(b);
    if (a.type != b.type)
        return false;
    switch (a.type) {
    case VALUE_UNDEFINED ... VALUE_NONE:
        return true;
    case VALUE_STRING:
        return a.string->size == b.string->size && str_compare(vm, a.string, b.string) == 0;
    case VALUE_LIST ... VALUE_RANGE:
        return a.array == b.array ||
               (a.array->n == b.array->n && common_prefix(vm, a.array, b.array) == a.array->n);
    case VALUE_KEYS:
    case VALUE_ITEMS:
        return a.array->n == b.array->n && is_subset(vm, a.array, b);
    case VALUE_DICT:
        return a.dict == b.dict || dicts_equal(vm, a.dict, b.dict);
    default:
        /* The other types compare by identity, and `dict` aliases each one's pointer. */
        return a.dict == b.dict;
    }
}

bool value_less(struct vm *vm, struct value a, struct value b)
{
    while (a.type == b.type && (a.type == VALUE_LIST || a.type == VALUE_TUPLE)) {
        size_t n = common_prefix(vm, a.array, b.array);
        if (n == a.array->n || n == b.array->n)
            return a.array->n < b.array->n;
        a = array_at(a.array, n);
        b = array_at(b.array, n);
    }
    vm_charge(vm, 1);
    if (value_is_number(a) && value_is_number(b))
        return exact(a) < exact(b);
    if (a.type == VALUE_STRING && b.type == VALUE_STRING)
        return str_compare(vm, a.string, b.string) < 0;
    value_need_defined(vm, a);
    value_need_defined(vm, b);
    vm_fail(vm, "cannot order %s and %s", value_type_name(a), value_type_name(b));
}

bool value_contains(struct vm *vm, struct value container, struct value item)
{
    if (container.type == VALUE_STRING)
        return str_find(vm, container.string, value_as_string(vm, item), 0) >= 0;
    if (container.type == VALUE_DICT)
        return dict_get(vm, container.dict, item).type != VALUE_ABSENT;
    return array_find(vm, value_items(vm, container), item) >= 0;
}

size_t value_length(struct vm *vm, struct value value)
{
    switch (value.type) {
    case VALUE_UNDEFINED:
        return 0;
    case VALUE_STRING:
        return str_length(vm, value.string);
    case VALUE_LIST ... VALUE_ITEMS:
        return value.array->n;
    case VALUE_DICT:
        return value.dict->n;
    default:
        value_fail_type(vm, value, "something with a length");
    }
}

static struct array *characters(struct vm *vm, struct str *str)
{
    struct array *array = array_new(vm, str_length(vm, str));
    for (size_t at = 0; at < str->size;) {
        size_t from = at;
        str_next(vm, str, &at);
        array_add(vm, array, value_string(str_sub(vm, str, from, at)));
    }
    return array;
}

struct array *value_items(struct vm *vm, struct value value)
{
    switch (value.type) {
    case VALUE_UNDEFINED:
        return array_new(vm, 0);
    case VALUE_STRING:
        return characters(vm, value.string);
    case VALUE_LIST ... VALUE_ITEMS:
        return value.array;
    case VALUE_ITERATOR:
        return array_take(vm, value.array, value.array->n);
    case VALUE_DICT:
        return dict_view(vm, value.dict, VALUE_KEYS);
    default:
        value_fail_type(vm, value, "something to iterate over");
    }
}

int64_t value_as_int(struct vm *vm, struct value value)
{
    if (!value_is_integer(value))
        value_fail_type(vm, value, "an integer");
    if (value.huge)
        vm_fail(vm, "an integer is beyond 64 bits");
    return value.integer;
}

double value_as_float(struct vm *vm, struct value value)
{
    if (!value_is_number(value))
        value_fail_type(vm, value, "a number");
    return (double)exact(value);
}

struct str *value_as_string(struct vm *vm, struct value value)
{
    if (value.type != VALUE_STRING)
        value_fail_type(vm, value, "a string");
    return value.string;
}

struct dict *value_as_dict(struct vm *vm, struct value value)
{
    if (value.type != VALUE_DICT)
        value_fail_type(vm, value, "a dict");
    return value.dict;
}

void value_need_defined(struct vm *vm, struct value value)
{
    if (value.type != VALUE_UNDEFINED)
        return;
    const char *parent_type = value_type_name((struct value){.type = value.parent_type});
    if (value.string && value.parent_type)
        vm_fail(vm, "%s has no attribute '%.*s'", parent_type, STR_ARG(value.string));
    if (value.string)
        vm_fail(vm, "'%.*s' is undefined", STR_ARG(value.string));
    if (value.parent_type)
        vm_fail(vm, "%s has no such element", parent_type);
    vm_fail(vm, "a value is undefined");
}

void value_fail_type(struct vm *vm, struct value value, const char *wanted)
{
    value_need_defined(vm, value);
    vm_fail(vm, "expected %s, not %s", wanted, value_type_name(value));
}
