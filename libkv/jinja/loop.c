/*
 * The `for` statement and its `loop` object.
 *
 * As in Jinja, the condition of `for ... if` is evaluated lazily, because the body may change a
 * namespace that the condition reads. Only attributes such as `last` and `length` evaluate it
 * ahead.
 */
#include "libkv/jinja/interp.h"

struct loop {
    struct interp *interp;
    const struct node *node;
    struct scope *scope; /* the scope around the statement */
    int64_t depth;
    struct array *source;
    size_t n_filtered;   /* items of `source` that the condition has tested */
    struct array *items; /* the items that have passed the condition so far */
    size_t index;
    struct value last_changed;
};

static bool passes(struct loop *loop, struct value item)
{
    struct interp *interp = loop->interp;
    struct scope *previous = scope_enter(interp, loop->scope);
    exec_assign(interp, loop->node->left, item);
    bool truth = value_truth(eval(interp, loop->node->condition));
    scope_leave(interp, previous);
    return truth;
}

static bool has_item(struct loop *loop, size_t index)
{
    while (index >= loop->items->n && loop->n_filtered < loop->source->n) {
        struct value item = array_at(loop->source, loop->n_filtered++);
        if (passes(loop, item))
            array_add(loop->interp->vm, loop->items, item);
    }
    return index < loop->items->n;
}

static void run(struct interp *interp, const struct node *node, struct scope *scope,
                struct value iterable, int64_t depth)
{
    struct vm *vm = interp->vm;
    struct array *source = value_items(vm, iterable);
    struct loop *loop =
        VM_NEW(vm, struct loop, .interp = interp, .node = node, .scope = scope, .depth = depth,
               .source = source, .n_filtered = node->condition ? 0 : source->n,
               .items = node->condition ? array_new(vm, 0) : source);

    /* In Jinja, `else` runs unless some iteration reaches the end of the body. */
    bool completed = false, broken = false;
    for (size_t i = 0; !broken && has_item(loop, i); i++) {
        struct scope *previous = scope_enter(interp, scope);
        loop->index = i;
        exec_assign(interp, node->left, array_at(loop->items, i));
        scope_set(interp, interp->ast->implicit[IMPLICIT_LOOP],
                  (struct value){.type = VALUE_LOOP, .loop = loop});
        exec_body(interp, node->body);
        scope_leave(interp, previous);
        completed |= interp->flow == FLOW_ON;
        broken = interp->flow == FLOW_BREAK;
        interp->flow = FLOW_ON;
    }
    if (!completed && node->otherwise) {
        struct scope *previous = scope_enter(interp, scope);
        exec_body(interp, node->otherwise);
        scope_leave(interp, previous);
    }
}

void loop_run(struct interp *interp, const struct node *node)
{
    /* A stored `loop` object may evaluate the condition, or recurse, after the statement ends. */
    struct scope *scope = node->condition || node->recursive ? scope_keep(interp) : interp->scope;
    run(interp, node, scope, eval(interp, node->right), 0);
}

struct value loop_recurse(struct loop *loop, const struct args *args)
{
    struct interp *interp = loop->interp;
    if (!loop->node->recursive || args->n != 1 || args->named)
        vm_fail(interp->vm, "only a loop marked 'recursive' can be called, with one argument");
    struct str_builder text = {.vm = interp->vm}, *out = interp->out;
    interp->out = &text;
    run(interp, loop->node, loop->scope, args->values[0], loop->depth + 1);
    interp->out = out;
    return value_string(str_finish(&text));
}

static int64_t length(struct loop *loop)
{
    has_item(loop, SIZE_MAX);
    return (int64_t)loop->items->n;
}

struct value loop_attribute(struct loop *loop, const struct str *name)
{
    size_t i = loop->index;
    if (str_is(name, "index0") || str_is(name, "index"))
        return value_int((int64_t)i + str_is(name, "index"));
    if (str_is(name, "first"))
        return value_bool(i == 0);
    if (str_is(name, "last"))
        return value_bool(!has_item(loop, i + 1));
    if (str_is(name, "length"))
        return value_int(length(loop));
    if (str_is(name, "revindex0") || str_is(name, "revindex"))
        return value_int(length(loop) - (int64_t)i - str_is(name, "revindex0"));
    if (str_is(name, "depth0") || str_is(name, "depth"))
        return value_int(loop->depth + str_is(name, "depth"));
    if (str_is(name, "previtem") && i > 0)
        return array_at(loop->items, i - 1);
    if (str_is(name, "nextitem") && has_item(loop, i + 1))
        return array_at(loop->items, i + 1);
    return ABSENT;
}

static struct value cycle(struct call *call)
{
    if (!call->rest.n)
        vm_fail(call->vm, "'cycle' needs something to cycle through");
    return call->rest.values[call->self.loop->index % call->rest.n];
}

static struct value changed(struct call *call)
{
    struct loop *loop = call->self.loop;
    struct value last = loop->last_changed;
    loop->last_changed = array_tuple(call->vm, call->rest.values, call->rest.n);
    return value_bool(!value_equal(call->vm, last, loop->last_changed));
}

const struct builtin loop_method_table[] = {
    {"changed", changed, "*", 0},
    {"cycle", cycle, "*", 0},
    {0},
};
