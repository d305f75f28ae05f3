/*
 * The filters that select from, reorder or transform collections.
 *
 * Where Jinja returns a generator these return VALUE_ITERATOR, because templates can tell the
 * difference: a generator is true even when it is empty. The items are still computed eagerly.
 */
#include "libkv/jinja/access.h"
#include "libkv/jinja/binary.h"
#include "libkv/jinja/builtin.h"
#include "libkv/jinja/unicode.h"

static struct value default_value(struct call *call)
{
    bool lacking = call->self.type == VALUE_UNDEFINED ||
                   (value_truth(call->arg[1]) && !value_truth(call->self));
    return lacking ? value_or(call->arg[0], value_string(str_literal(call->vm, ""))) : call->self;
}

static struct value attr(struct call *call)
{
    struct str *name = value_as_string(call->vm, call->arg[0]);
    if (call->self.type == VALUE_DICT && !builtin_method(call->self, name))
        return UNDEFINED;
    return access_attribute(call->vm, call->self, name);
}

static struct value length(struct call *call)
{
    if (call->self.type == VALUE_LOOP)
        return access_attribute(call->vm, call->self, str_literal(call->vm, "length"));
    return value_int((int64_t)value_length(call->vm, call->self));
}

static struct value list(struct call *call)
{
    return value_array(VALUE_LIST, value_items(call->vm, call->self));
}

static struct value items(struct call *call)
{
    struct vm *vm = call->vm;
    if (call->self.type == VALUE_UNDEFINED)
        return value_array(VALUE_ITERATOR, array_new(vm, 0));
    return value_array(VALUE_ITERATOR, dict_view(vm, value_as_dict(vm, call->self), VALUE_ITEMS));
}

static struct value first(struct call *call)
{
    struct value self = call->self;
    if (self.type == VALUE_STRING)
        return access_item(call->vm, self, value_int(0));
    const struct array *all = self.type == VALUE_ITERATOR
                                  ? array_take(call->vm, self.array, MIN(self.array->n, 1))
                                  : value_items(call->vm, self);
    return all->n ? array_at(all, 0) : UNDEFINED;
}

static struct value last(struct call *call)
{
    if (call->self.type == VALUE_STRING)
        return access_item(call->vm, call->self, value_int(-1));
    size_t n = value_length(call->vm, call->self);
    return n ? array_at(value_items(call->vm, call->self), n - 1) : UNDEFINED;
}

static struct value reverse(struct call *call)
{
    if (call->self.type == VALUE_STRING)
        return access_slice(call->vm, call->self, ABSENT, ABSENT, value_int(-1));
    return value_array(call->self.type == VALUE_ITERATOR ? VALUE_LIST : VALUE_ITERATOR,
                       array_reversed(call->vm, value_items(call->vm, call->self)));
}

static struct value sum(struct call *call)
{
    const struct array *all = value_items(call->vm, call->self);
    struct value total = value_or(call->arg[1], value_int(0));
    vm_charge(call->vm, all->n);
    for (size_t i = 0; i < all->n; i++)
        total = binary_apply(call->vm, BINARY_ADD, total,
                             access_path(call->vm, array_at(all, i), call->arg[0]));
    return total;
}

/* The attribute `path` of each item. `otherwise`, if given, replaces an undefined attribute. */
static struct array *get_attributes(struct vm *vm, const struct array *all, struct value path,
                                    struct value otherwise)
{
    struct array *found = array_new(vm, all->n);
    for (size_t i = 0; i < all->n; i++)
        array_add(vm, found, access_path_or(vm, array_at(all, i), path, otherwise));
    return found;
}

static struct array *fold_case(struct vm *vm, struct array *keys, struct value case_sensitive)
{
    if (value_truth(case_sensitive))
        return keys;
    struct array *folded = array_new(vm, keys->n);
    for (size_t i = 0; i < keys->n; i++) {
        struct value key = array_at(keys, i);
        if (key.type == VALUE_STRING)
            key.string = unicode_change_case(vm, key.string, CASE_LOWER);
        array_add(vm, folded, key);
    }
    return folded;
}

static struct array *keys_of(struct vm *vm, const struct array *all, struct value path,
                             struct value case_sensitive)
{
    return fold_case(vm, get_attributes(vm, all, path, ABSENT), case_sensitive);
}

/* `attribute` may name several attributes, separated by commas, so each sort key is a list. */
static struct value sort(struct call *call)
{
    struct vm *vm = call->vm;
    const struct array *all = value_items(vm, call->self);
    struct array *paths = array_new(vm, 1), *keys = array_new(vm, all->n);
    struct value comma = value_string(str_literal(vm, ","));
    if (call->arg[2].type == VALUE_STRING)
        paths = builtin_call_method(vm, call->arg[2], "split", 1, &comma).array;
    else
        array_add(vm, paths, call->arg[2]);

    for (size_t i = 0; i < all->n; i++) {
        struct array *key = array_new(vm, paths->n);
        for (size_t j = 0; j < paths->n; j++)
            array_add(vm, key, access_path(vm, array_at(all, i), array_at(paths, j)));
        array_add(vm, keys, value_array(VALUE_LIST, fold_case(vm, key, call->arg[1])));
    }
    return value_array(VALUE_LIST, array_sorted(vm, all, keys, value_truth(call->arg[0])));
}

static struct value dictsort(struct call *call)
{
    struct vm *vm = call->vm;
    const struct str *by = value_is_given(call->arg[1]) ? value_as_string(vm, call->arg[1]) : NULL;
    bool by_value = by && str_is(by, "value");
    if (by && !by_value && !str_is(by, "key"))
        vm_fail(vm, "'dictsort' sorts by key or by value");
    const struct array *pairs = dict_view(vm, value_as_dict(vm, call->self), VALUE_ITEMS);
    const struct array *keys = keys_of(vm, pairs, value_int(by_value), call->arg[0]);
    return value_array(VALUE_LIST, array_sorted(vm, pairs, keys, value_truth(call->arg[2])));
}

/* The variant is the operator by which a better key compares to the best key so far. */
static struct value min_or_max(struct call *call)
{
    struct vm *vm = call->vm;
    const struct array *all = value_items(vm, call->self);
    const struct array *keys = keys_of(vm, all, call->arg[1], call->arg[0]);
    size_t best = 0;
    for (size_t i = 1; i < all->n; i++)
        if (value_truth(binary_apply(vm, call->variant, array_at(keys, i), array_at(keys, best))))
            best = i;
    return all->n ? array_at(all, best) : UNDEFINED;
}

static struct value unique(struct call *call)
{
    struct vm *vm = call->vm;
    const struct array *all = value_items(vm, call->self);
    const struct array *keys = keys_of(vm, all, call->arg[1], call->arg[0]);
    struct dict *firsts = dict_new(vm);
    for (size_t i = 0; i < all->n; i++)
        if (dict_get(vm, firsts, array_at(keys, i)).type == VALUE_ABSENT)
            dict_set(vm, firsts, array_at(keys, i), array_at(all, i));
    return value_array(VALUE_ITERATOR, dict_view(vm, firsts, VALUE_VALUES));
}

static struct value groupby(struct call *call)
{
    struct vm *vm = call->vm;
    const struct array *all = value_items(vm, call->self);
    all = array_sorted(
        vm, all, fold_case(vm, get_attributes(vm, all, call->arg[0], call->arg[1]), call->arg[2]),
        false);
    struct array *names = get_attributes(vm, all, call->arg[0], call->arg[1]);
    struct array *keys = fold_case(vm, names, call->arg[2]), *groups = array_new(vm, 0);

    for (size_t from = 0, to; from < all->n; from = to) {
        for (to = from + 1;
             to < all->n && value_equal(vm, array_at(keys, from), array_at(keys, to));)
            to++;
        struct array *members = array_slice(vm, all, (int64_t)from, 1, to - from);
        struct value group =
            array_pair(vm, array_at(names, from), value_array(VALUE_LIST, members));
        group.array->is_group = true;
        array_add(vm, groups, group);
    }
    return value_array(VALUE_LIST, groups);
}

enum { BY_SIZE, BY_COUNT };

/* The argument of `batch` is the size of each row, and that of `slice` is the number of rows. */
static struct value batch_or_slice(struct call *call)
{
    struct vm *vm = call->vm;
    const struct array *all = value_items(vm, call->self);
    if (builtin_int(call, 0, 0) <= 0)
        vm_fail(vm, "items can only be divided by a positive number");
    size_t n = (size_t)call->arg[0].integer;
    bool by_size = call->variant == BY_SIZE;
    size_t n_rows = by_size ? DIV_UP(all->n, n) : n, full = by_size ? n : all->n / n + 1;

    struct array *rows = array_new(vm, n_rows);
    for (size_t i = 0, at = 0; i < n_rows; i++) {
        size_t size = by_size ? MIN(n, all->n - at) : full - (i >= all->n % n);
        struct array *row = array_new(vm, size);
        array_add_all(vm, row, array_slice(vm, all, (int64_t)at, 1, size));
        while (value_is_given(call->arg[1]) && row->n < full)
            array_add(vm, row, call->arg[1]);
        array_add(vm, rows, value_array(VALUE_LIST, row));
        at += size;
    }
    return value_array(VALUE_ITERATOR, rows);
}

/* `map` and `select` treat any false value, even none, as empty. */
static struct array *items_if_any(const struct call *call)
{
    return value_items(call->vm, value_truth(call->self) ? call->self : UNDEFINED);
}

static const struct builtin *named_builtin(struct vm *vm, struct value name, bool test)
{
    const struct builtin *builtin =
        (test ? builtin_test : builtin_filter)(value_as_string(vm, name));
    if (!builtin)
        builtin_fail_unknown(vm, test, name.string);
    return builtin;
}

static struct value map(struct call *call)
{
    struct vm *vm = call->vm;
    const struct array *all = items_if_any(call);
    if (call->arg[0].type == VALUE_ABSENT) {
        const struct dict *named = call->rest.named;
        struct value path = named ? dict_get_name(vm, named, "attribute") : ABSENT;
        if (path.type == VALUE_ABSENT)
            vm_fail(vm, "'map' needs a filter or an attribute");
        return value_array(VALUE_ITERATOR,
                           get_attributes(vm, all, path, dict_get_name(vm, named, "default")));
    }
    const struct builtin *filter = all->n ? named_builtin(vm, call->arg[0], false) : NULL;
    struct array *results = array_new(vm, all->n);
    for (size_t i = 0; i < all->n; i++)
        array_add(vm, results, builtin_call(vm, filter, array_at(all, i), &call->rest));
    return value_array(VALUE_ITERATOR, results);
}

enum { SELECT = 0, REJECT = 1, BY_ATTRIBUTE = 2 };

static struct value select_or_reject(struct call *call)
{
    struct vm *vm = call->vm;
    const struct array *all = items_if_any(call);
    bool by_attribute = call->variant & BY_ATTRIBUTE, rejects = call->variant & REJECT;
    struct value path = by_attribute ? call->arg[0] : ABSENT, name = call->arg[by_attribute];
    const struct builtin *test =
        all->n && name.type != VALUE_ABSENT ? named_builtin(vm, name, true) : NULL;

    struct array *chosen = array_new(vm, 0);
    vm_charge(vm, all->n);
    for (size_t i = 0; i < all->n; i++) {
        struct value key = access_path(vm, array_at(all, i), path);
        if (value_truth(test ? builtin_call(vm, test, key, &call->rest) : key) != rejects)
            array_add(vm, chosen, array_at(all, i));
    }
    return value_array(VALUE_ITERATOR, chosen);
}

const struct builtin filter_list_table[] = {
    {"attr", attr, "name", 0},
    {"batch", batch_or_slice, "linecount fill_with?", BY_SIZE},
    {"count", length, "", 0},
    {"d", default_value, "default_value? boolean?", 0},
    {"default", default_value, "default_value? boolean?", 0},
    {"dictsort", dictsort, "case_sensitive? by? reverse?", 0},
    {"first", first, "", 0},
    {"groupby", groupby, "attribute default? case_sensitive?", 0},
    {"items", items, "", 0},
    {"last", last, "", 0},
    {"length", length, "", 0},
    {"list", list, "", 0},
    {"map", map, "filter? *", 0},
    {"max", min_or_max, "case_sensitive? attribute?", BINARY_GREATER},
    {"min", min_or_max, "case_sensitive? attribute?", BINARY_LESS},
    {"reject", select_or_reject, "test? *", REJECT},
    {"rejectattr", select_or_reject, "attribute test? *", REJECT | BY_ATTRIBUTE},
    {"reverse", reverse, "", 0},
    {"select", select_or_reject, "test? *", SELECT},
    {"selectattr", select_or_reject, "attribute test? *", SELECT | BY_ATTRIBUTE},
    {"slice", batch_or_slice, "slices fill_with?", BY_COUNT},
    {"sort", sort, "reverse? case_sensitive? attribute?", 0},
    {"sum", sum, "attribute? start?", 0},
    {"unique", unique, "case_sensitive? attribute?", 0},
    {0},
};
