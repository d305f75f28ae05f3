/* The state of one rendering, shared by the files of the tree-walking interpreter. */
#pragma once

#include "libkv/jinja/ast.h"
#include "libkv/jinja/builtin.h"

/* A pending `break` or `continue`. No statement runs until the enclosing loop resets the flow. */
enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

struct interp {
    struct vm *vm;
    const struct ast *ast;
    const struct dict *inputs; /* the caller's variables, looked up after all scopes */
    struct scope *scope, *free_scopes;
    struct str_builder *out;
    enum flow flow;
};

/*
 * scope.c. Each loop iteration, macro call and captured block has its own scope; `if` has none.
 * Assignment always binds in the innermost scope, and the binding ends with that scope.
 */

/* Opens a scope inside `parent`. Returns the previous scope, to be passed to scope_leave. */
struct scope *scope_enter(struct interp *interp, struct scope *parent);
void scope_leave(struct interp *interp, struct scope *previous);
/* Returns the current scope, and keeps it alive after its scope_leave, for use by a closure. */
struct scope *scope_keep(struct interp *interp);
void scope_set(struct interp *interp, const struct str *name, struct value value);
struct value scope_get(struct interp *interp, struct str *name);

/* eval.c */
struct value eval(struct interp *interp, const struct node *node);

/* exec.c */
void exec_body(struct interp *interp, const struct node *body);
/* Runs `body` in the current scope, and returns what it prints. */
struct value exec_capture(struct interp *interp, const struct node *body);
void exec_assign(struct interp *interp, const struct node *target, struct value value);

/* loop.c */
void loop_run(struct interp *interp, const struct node *node);
/* loop.index and the like. ABSENT for an unknown attribute. */
struct value loop_attribute(struct loop *loop, const struct str *name);
struct value loop_recurse(struct loop *loop, const struct args *args);

/* macro.c */
struct value macro_new(struct interp *interp, const struct node *node);
struct value macro_call(struct interp *interp, const struct macro *macro, const struct args *args);
