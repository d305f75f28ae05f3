/* Evaluates expressions, left to right. vm->line is the line of the node being evaluated. */
#include <assert.h>

#include "libkv/jinja/access.h"
#include "libkv/jinja/interp.h"

enum { N_ARGS_IN_PLACE = 4 };

/* Arguments being collected. A call with only a few positional arguments allocates nothing. */
struct arg_list {
    struct value *values, in_place[N_ARGS_IN_PLACE];
    size_t n, capacity;
    struct dict *named;
};

static void add_positional(struct vm *vm, struct arg_list *list, struct value value)
{
    VM_GROW(vm, list->values, list->n, list->capacity);
    list->values[list->n++] = value;
}

static void add_named(struct vm *vm, struct arg_list *list, struct value name, struct value value)
{
    const struct str *keyword = value_as_string(vm, name);
    if (!list->named)
        list->named = dict_new(vm);
    if (dict_get(vm, list->named, name).type != VALUE_ABSENT)
        vm_fail(vm, "the argument '%.*s' is given twice", STR_ARG(keyword));
    dict_set(vm, list->named, name, value);
}

static struct args eval_args(struct interp *interp, const struct node *call, struct arg_list *list)
{
    struct vm *vm = interp->vm;
    list->values = list->in_place;
    list->n = 0;
    list->capacity = N_ARGS_IN_PLACE;
    list->named = NULL;

    for (const struct node *node = call->items; node; node = node->next) {
        if (node->kind == NODE_KEYWORD) {
            add_named(vm, list, value_string(node->name), eval(interp, node->left));
        } else if (node->kind == NODE_SPLAT) {
            const struct array *items = value_items(vm, eval(interp, node->left));
            for (size_t i = 0; i < items->n; i++)
                add_positional(vm, list, array_at(items, i));
        } else if (node->kind == NODE_SPLAT_NAMED) {
            const struct dict *dict = value_as_dict(vm, eval(interp, node->left));
            for (size_t i = 0; i < dict->n; i++)
                add_named(vm, list, dict->entries[i].key, dict->entries[i].value);
        } else {
            add_positional(vm, list, eval(interp, node));
        }
    }
    return (struct args){list->values, list->n, list->named};
}

static struct value eval_call(struct interp *interp, const struct node *node)
{
    struct vm *vm = interp->vm;
    const struct node *left = node->left;
    bool dotted = left->kind == NODE_ATTRIBUTE;
    struct value callee = eval(interp, dotted ? left->left : left);
    const struct builtin *method = dotted ? builtin_method(callee, left->name) : NULL;
    if (dotted && !method)
        callee = access_attribute(vm, callee, left->name);

    struct arg_list list;
    struct args args = eval_args(interp, node, &list);
    if (method)
        return builtin_call(vm, method, callee, &args);
    switch (callee.type) {
    case VALUE_FUNCTION:
        return builtin_call(vm, callee.function->builtin, callee.function->self, &args);
    case VALUE_MACRO:
        return macro_call(interp, callee.macro, &args);
    case VALUE_LOOP:
        return loop_recurse(callee.loop, &args);
    default:
        value_fail_type(vm, callee, "something to call");
    }
}

static struct value eval_builtin(struct interp *interp, const struct node *node)
{
    struct value self = eval(interp, node->left);
    struct arg_list list;
    struct args args = eval_args(interp, node, &list);
    if (!node->builtin)
        builtin_fail_unknown(interp->vm, node->kind == NODE_TEST, node->name);
    return builtin_call(interp->vm, node->builtin, self, &args);
}

static struct value eval_constant(struct interp *interp, const struct node *node)
{
    return node->value;
}

static struct value eval_variable(struct interp *interp, const struct node *node)
{
    return scope_get(interp, node->name);
}

static struct value eval_array(struct interp *interp, const struct node *node)
{
    struct array *array = array_new(interp->vm, 0);
    for (const struct node *item = node->items; item; item = item->next)
        array_add(interp->vm, array, eval(interp, item));
    return value_array(node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, array);
}

static struct value eval_dict(struct interp *interp, const struct node *node)
{
    struct dict *dict = dict_new(interp->vm);
    for (const struct node *item = node->items; item; item = item->next->next) {
        struct value key = eval(interp, item);
        dict_set(interp->vm, dict, key, eval(interp, item->next));
    }
    return value_dict(dict);
}

static struct value eval_attribute(struct interp *interp, const struct node *node)
{
    return access_attribute(interp->vm, eval(interp, node->left), node->name);
}

static struct value eval_index(struct interp *interp, const struct node *node)
{
    struct value object = eval(interp, node->left);
    return access_item(interp->vm, object, eval(interp, node->right));
}

static struct value eval_slice(struct interp *interp, const struct node *node)
{
    struct value object = eval(interp, node->left), start = eval(interp, node->items);
    struct value stop = eval(interp, node->items->next);
    return access_slice(interp->vm, object, start, stop, eval(interp, node->items->next->next));
}

static struct value eval_not(struct interp *interp, const struct node *node)
{
    return value_bool(!value_truth(eval(interp, node->left)));
}

static struct value eval_sign(struct interp *interp, const struct node *node)
{
    struct value number = eval(interp, node->left);
    if (!value_is_number(number))
        value_fail_type(interp->vm, number, "a number");
    return binary_apply(interp->vm, BINARY_MULTIPLY, value_int(node->op == BINARY_ADD ? 1 : -1),
                        number);
}

static struct value eval_binary(struct interp *interp, const struct node *node)
{
    struct value left = eval(interp, node->left);
    return binary_apply(interp->vm, node->op, left, eval(interp, node->right));
}

static struct value eval_compare(struct interp *interp, const struct node *node)
{
    struct value left = eval(interp, node->left);
    for (const struct node *link = node->items; link; link = link->next) {
        struct value right = eval(interp, link->right);
        if (!value_truth(binary_apply(interp->vm, link->op, left, right)))
            return value_bool(false);
        left = right;
    }
    return value_bool(true);
}

static struct value eval_logic(struct interp *interp, const struct node *node)
{
    struct value left = eval(interp, node->left);
    return value_truth(left) == (node->kind == NODE_OR) ? left : eval(interp, node->right);
}

static struct value eval_conditional(struct interp *interp, const struct node *node)
{
    return eval(interp, value_truth(eval(interp, node->condition)) ? node->left : node->right);
}

static struct value eval_capture(struct interp *interp, const struct node *node)
{
    struct scope *previous = scope_enter(interp, interp->scope);
    struct value text = exec_capture(interp, node->body);
    scope_leave(interp, previous);
    return text;
}

struct value eval(struct interp *interp, const struct node *node)
{
    static struct value (*const evaluators[])(struct interp *, const struct node *) = {
        [NODE_CONSTANT] = eval_constant, [NODE_VARIABLE] = eval_variable,
        [NODE_LIST] = eval_array,        [NODE_TUPLE] = eval_array,
        [NODE_DICT] = eval_dict,         [NODE_ATTRIBUTE] = eval_attribute,
        [NODE_INDEX] = eval_index,       [NODE_SLICE] = eval_slice,
        [NODE_CALL] = eval_call,         [NODE_FILTER] = eval_builtin,
        [NODE_TEST] = eval_builtin,      [NODE_NOT] = eval_not,
        [NODE_SIGN] = eval_sign,         [NODE_BINARY] = eval_binary,
        [NODE_COMPARE] = eval_compare,   [NODE_AND] = eval_logic,
        [NODE_OR] = eval_logic,          [NODE_CONDITIONAL] = eval_conditional,
        [NODE_CAPTURE] = eval_capture,   [NODE_MACRO] = macro_new,
    };
    assert(node->kind < ARRAY_SIZE(evaluators));
    struct vm *vm = interp->vm;
    int line = vm->line;
    vm->line = node->line;
    vm_enter(vm);
    struct value value = evaluators[node->kind](interp, node);
    vm_leave(vm);
    vm->line = line;
    return value;
}
