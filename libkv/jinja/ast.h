/*
 * The syntax tree of a template. It is immutable after parsing, so threads may share it.
 *
 * Variable names are interned, so names are compared by pointer.
 */
#pragma once

#include "libkv/jinja/binary.h"

/*
 * Each kind is shown with the fields of struct node that it uses. `items`, `body` and `otherwise`
 * are lists linked by `next`.
 */
enum node_kind {
    /* Expressions */
    NODE_CONSTANT,    /* value */
    NODE_VARIABLE,    /* name */
    NODE_LIST,        /* [items] */
    NODE_TUPLE,       /* (items) */
    NODE_DICT,        /* {items}, keys and values in turn */
    NODE_ATTRIBUTE,   /* left.name */
    NODE_INDEX,       /* left[right] */
    NODE_SLICE,       /* left[items], always three */
    NODE_CALL,        /* left(items) */
    NODE_FILTER,      /* left | name(items); `builtin` is NULL for an unknown filter */
    NODE_TEST,        /* left is name(items); `builtin` is NULL for an unknown test */
    NODE_NOT,         /* not left */
    NODE_SIGN,        /* op left */
    NODE_BINARY,      /* left op right */
    NODE_COMPARE,     /* left items, each a NODE_BINARY without a left */
    NODE_AND,         /* left and right */
    NODE_OR,          /* left or right */
    NODE_CONDITIONAL, /* left if condition else right */
    NODE_CAPTURE,     /* the output of body, as a string */
    NODE_MACRO,       /* macro name(items) body; items are NODE_KEYWORD, left the default */

    /* Arguments of calls, other than plain expressions */
    NODE_KEYWORD,     /* name=left */
    NODE_SPLAT,       /* *left */
    NODE_SPLAT_NAMED, /* **left */

    /* Statements */
    NODE_PRINT, /* {{ right }} */
    NODE_SET,   /* set left = right; left is a variable, a tuple or an attribute */
    NODE_IF,    /* if condition: body, else: otherwise */
    NODE_FOR,   /* for left in right if condition [recursive]: body, else: otherwise */
    NODE_WITH,  /* with items: body; each item a NODE_SET */
    NODE_BREAK,
    NODE_CONTINUE,
};

/* Variables that the interpreter binds without an assignment in the template. */
enum implicit { IMPLICIT_CALLER, IMPLICIT_VARARGS, IMPLICIT_KWARGS, IMPLICIT_LOOP, N_IMPLICIT };

struct node {
    enum node_kind kind;
    int line;
    struct node *next;
    struct node *left, *right, *condition, *items, *body, *otherwise;
    struct str *name;
    union {
        struct value value;
        enum binary_op op;
        const struct builtin *builtin;
        unsigned uses; /* NODE_MACRO: a bit for each enum implicit that the body reads */
        bool recursive;
    };
};

struct ast {
    struct node *body;
    struct str *implicit[N_IMPLICIT];
    struct dict *inputs; /* variable name -> whether it is read before it is first assigned */
};
