/* Variable scopes. Ended scopes go on a free list, so that loop iterations allocate nothing. */
#include "libkv/jinja/interp.h"

struct binding {
    const struct str *name;
    struct value value;
};

struct scope {
    struct scope *parent; /* or the next scope on the free list */
    struct binding *bindings;
    size_t n, capacity;
    bool kept; /* by scope_keep, so never reused; its ancestors are kept too */
};

struct scope *scope_enter(struct interp *interp, struct scope *parent)
{
    struct scope *previous = interp->scope, *scope = interp->free_scopes;
    if (scope)
        interp->free_scopes = scope->parent;
    else
        scope = VM_NEW(interp->vm, struct scope, .n = 0);
    scope->parent = parent;
    scope->n = 0;
    interp->scope = scope;
    return previous;
}

void scope_leave(struct interp *interp, struct scope *previous)
{
    struct scope *scope = interp->scope;
    if (!scope->kept) {
        scope->parent = interp->free_scopes;
        interp->free_scopes = scope;
    }
    interp->scope = previous;
}

struct scope *scope_keep(struct interp *interp)
{
    for (struct scope *scope = interp->scope; scope && !scope->kept; scope = scope->parent)
        scope->kept = true;
    return interp->scope;
}

static struct binding *find(struct vm *vm, const struct scope *scope, const struct str *name)
{
    vm->n_steps += scope->n / 8; /* The next vm_charge checks the limit. */
    for (size_t i = 0; i < scope->n; i++)
        if (scope->bindings[i].name == name)
            return &scope->bindings[i];
    return NULL;
}

void scope_set(struct interp *interp, const struct str *name, struct value value)
{
    struct scope *scope = interp->scope;
    struct binding *binding = find(interp->vm, scope, name);
    if (!binding) {
        VM_GROW(interp->vm, scope->bindings, scope->n, scope->capacity);
        binding = &scope->bindings[scope->n++];
    }
    *binding = (struct binding){name, value};
}

struct value scope_get(struct interp *interp, struct str *name)
{
    size_t depth = 0;
    for (const struct scope *scope = interp->scope; scope; scope = scope->parent) {
        const struct binding *binding = find(interp->vm, scope, name);
        if (binding)
            return binding->value;
        interp->vm->n_steps += ++depth % 4 == 0;
    }
    struct value input = dict_get(interp->vm, interp->inputs, value_string(name));
    if (input.type != VALUE_ABSENT)
        return input;
    const struct builtin *global = builtin_global(name);
    return global ? builtin_bind(interp->vm, global, NONE)
                  : (struct value){.type = VALUE_UNDEFINED, .string = name};
}
