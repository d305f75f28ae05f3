/* Executes statements. */
#include <assert.h>

#include "libkv/jinja/interp.h"
#include "libkv/jinja/repr.h"

static void unpack(struct interp *interp, const struct node *tuple, struct value value)
{
    const struct array *items = value_items(interp->vm, value);
    size_t n = 0;
    for (const struct node *target = tuple->items; target; target = target->next, n++)
        if (n < items->n)
            exec_assign(interp, target, array_at(items, n));
    if (n != items->n)
        vm_fail(interp->vm, "cannot unpack %zu values into %zu", items->n, n);
}

void exec_assign(struct interp *interp, const struct node *target, struct value value)
{
    vm_enter(interp->vm);
    if (target->kind == NODE_VARIABLE) {
        scope_set(interp, target->name, value);
    } else if (target->kind == NODE_TUPLE) {
        unpack(interp, target, value);
    } else {
        struct value object = eval(interp, target->left);
        if (object.type != VALUE_NAMESPACE)
            value_fail_type(interp->vm, object, "a namespace to assign into");
        dict_set(interp->vm, object.dict, value_string(target->name), value);
    }
    vm_leave(interp->vm);
}

/* Follows a chain of `elif` by iteration, so that a long chain does not reach the depth limit. */
static void exec_if(struct interp *interp, const struct node *node)
{
    while (!value_truth(eval(interp, node->condition))) {
        node = node->otherwise;
        if (!node || node->kind != NODE_IF || node->next) {
            exec_body(interp, node);
            return;
        }
    }
    exec_body(interp, node->body);
}

static void exec_with(struct interp *interp, const struct node *node)
{
    struct scope *outer = scope_enter(interp, interp->scope), *inner = interp->scope;
    for (const struct node *set = node->items; set; set = set->next) {
        interp->scope = outer;
        struct value value = eval(interp, set->right);
        interp->scope = inner;
        exec_assign(interp, set->left, value);
    }
    exec_body(interp, node->body);
    scope_leave(interp, outer);
}

static void exec_simple(struct interp *interp, const struct node *node)
{
    struct value value = eval(interp, node->right);
    if (interp->flow != FLOW_ON) /* A captured block ran `break` or `continue`. */
        return;
    if (node->kind == NODE_SET)
        exec_assign(interp, node->left, value);
    else
        str_add(interp->out, repr_str(interp->vm, value));
}

static void exec_jump(struct interp *interp, const struct node *node)
{
    interp->flow = node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
}

void exec_body(struct interp *interp, const struct node *body)
{
    static void (*const executors[])(struct interp *, const struct node *) = {
        [NODE_PRINT] = exec_simple,  [NODE_SET] = exec_simple, [NODE_IF] = exec_if,
        [NODE_FOR] = loop_run,       [NODE_WITH] = exec_with,  [NODE_BREAK] = exec_jump,
        [NODE_CONTINUE] = exec_jump,
    };
    int line = interp->vm->line;
    vm_enter(interp->vm);
    for (const struct node *node = body; node && interp->flow == FLOW_ON; node = node->next) {
        assert(executors[node->kind]);
        interp->vm->line = node->line;
        executors[node->kind](interp, node);
    }
    vm_leave(interp->vm);
    interp->vm->line = line;
}

struct value exec_capture(struct interp *interp, const struct node *body)
{
    struct str_builder text = {.vm = interp->vm}, *out = interp->out;
    interp->out = &text;
    exec_body(interp, body);
    interp->out = out;
    return value_string(str_finish(&text));
}
