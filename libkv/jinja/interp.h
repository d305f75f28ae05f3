/* One rendering in progress: what the files that walk the tree share. */
#pragma once

#include "libkv/jinja/ast.h"
#include "libkv/jinja/builtin.h"

/* A `break` or `continue` on its way out. Statements do nothing more until a loop clears it. */
enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

struct interp {
    struct vm *vm;
    const struct ast *ast;
    const struct dict *inputs; /* the variables beyond the outermost scope */
    struct scope *scope, *spare_scopes;
    struct str_builder *out;
    enum flow flow;
};

/*
 * scope.c. Each turn of a loop, call of a macro and captured block has a scope; `if` has none.
 * Assignment is always to the innermost, and is gone when that ends.
 */

/* Opens a scope inside `parent`, and returns the one to give to scope_leave. */
struct scope *scope_enter(struct interp *interp, struct scope *parent);
void scope_leave(struct interp *interp, struct scope *previous);
/* The current scope, which will now outlive its scope_leave. */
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
/* ABSENT if a loop has no such attribute. */
struct value loop_attribute(struct loop *loop, const struct str *name);
struct value loop_recurse(struct loop *loop, const struct args *args);

/* macro.c */
struct value macro_new(struct interp *interp, const struct node *node);
struct value macro_call(struct interp *interp, const struct macro *macro, const struct args *args);
