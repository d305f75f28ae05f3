/*
 * Macros. A macro is a closure over the scope that defines it, and sees that scope's bindings as
 * they are at the time of the call. A macro accepts `caller` and surplus arguments only if its body
 * mentions `caller`, `varargs` or `kwargs`.
 */
#include "libkv/jinja/interp.h"

struct macro {
    const struct node *node;
    struct scope *scope;
};

struct value macro_new(struct interp *interp, const struct node *node)
{
    return (struct value){.type = VALUE_MACRO,
                          .macro = VM_NEW(interp->vm, struct macro, node, scope_keep(interp))};
}

static bool uses(const struct node *macro, enum implicit variable)
{
    return macro->uses & (1U << variable);
}

static void bind_parameters(struct interp *interp, const struct node *macro,
                            const struct args *args)
{
    struct vm *vm = interp->vm;
    size_t n = 0;
    for (const struct node *param = macro->items; param; param = param->next, n++) {
        struct value value = n < args->n ? args->values[n] : ABSENT;
        vm_charge(vm, 1);
        if (value.type == VALUE_ABSENT && args->named)
            value = dict_get(vm, args->named, value_string(param->name));
        if (value.type == VALUE_ABSENT && param->left)
            value = eval(interp, param->left);
        scope_set(interp, param->name,
                  value_or(value, (struct value){.type = VALUE_UNDEFINED, .string = param->name}));
    }
}

/* Whether `name` is a parameter of the macro at index `first` or later. */
static bool has_parameter(struct vm *vm, const struct node *macro, size_t first, struct value name)
{
    size_t i = 0;
    for (const struct node *param = macro->items; param; param = param->next, i++)
        if (value_equal(vm, value_string(param->name), name) && i >= first)
            return true;
    return false;
}

static void bind_surplus_positional(struct interp *interp, const struct node *macro,
                                    const struct args *args)
{
    size_t n = 0;
    for (const struct node *param = macro->items; param && n < args->n; param = param->next)
        n++;
    if (uses(macro, IMPLICIT_VARARGS))
        scope_set(interp, interp->ast->implicit[IMPLICIT_VARARGS],
                  array_tuple(interp->vm, args->values + n, args->n - n));
    else if (n < args->n)
        vm_fail(interp->vm, "the macro '%.*s' takes at most %zu arguments", STR_ARG(macro->name),
                n);
}

static void bind_surplus_named(struct interp *interp, const struct node *macro,
                               const struct args *args)
{
    struct vm *vm = interp->vm;
    struct str *const *implicit = interp->ast->implicit;
    struct dict *kwargs = uses(macro, IMPLICIT_KWARGS) ? dict_new(vm) : NULL;
    if (kwargs)
        scope_set(interp, implicit[IMPLICIT_KWARGS], value_dict(kwargs));
    if (uses(macro, IMPLICIT_CALLER))
        scope_set(interp, implicit[IMPLICIT_CALLER],
                  (struct value){.type = VALUE_UNDEFINED, .string = implicit[IMPLICIT_CALLER]});

    for (size_t i = 0; args->named && i < args->named->n; i++) {
        const struct dict_entry *arg = &args->named->entries[i];
        if (has_parameter(vm, macro, args->n, arg->key))
            continue;
        if (uses(macro, IMPLICIT_CALLER) && str_is(arg->key.string, "caller"))
            scope_set(interp, implicit[IMPLICIT_CALLER], arg->value);
        else if (kwargs)
            dict_set(vm, kwargs, arg->key, arg->value);
        else
            vm_fail(vm, "the macro '%.*s' did not expect the argument '%.*s'", STR_ARG(macro->name),
                    STR_ARG(arg->key.string));
    }
}

struct value macro_call(struct interp *interp, const struct macro *macro, const struct args *args)
{
    struct scope *previous = scope_enter(interp, macro->scope);
    /* Parameters are bound last, so that a parameter named `kwargs` hides the implicit variable. */
    bind_surplus_positional(interp, macro->node, args);
    bind_surplus_named(interp, macro->node, args);
    bind_parameters(interp, macro->node, args);
    struct value text = exec_capture(interp, macro->node->body);
    scope_leave(interp, previous);
    return text;
}
