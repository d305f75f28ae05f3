/*
 * Filters, tests, methods and global functions. Each is a row of a table. builtin_call binds the
 * arguments to the row's parameters, so no implementation has to check how many arguments it got.
 */
#pragma once

#include "libkv/jinja/array.h"
#include "libkv/jinja/dict.h"

enum { BUILTIN_PARAMS_MAX = 4 };

/* The arguments of any call. */
struct args {
    const struct value *values;
    size_t n;
    const struct dict *named; /* or NULL */
};

struct call {
    struct vm *vm;
    struct value self;                    /* the value filtered or tested, or a method's object */
    struct value arg[BUILTIN_PARAMS_MAX]; /* ABSENT for an optional argument that was not given */
    struct args rest;                     /* the arguments that the parameter "*" collected */
    int variant;
};

struct builtin {
    const char *name;                       /* NULL ends a table */
    struct value (*run)(struct call *call); /* NULL for a method that the sandbox forbids */
    const char *params; /* as in "old new count?": "?" is optional, a last "*" takes the rest */
    int variant;        /* passed as call.variant, to tell apart rows that share a function */
};

/* A builtin as a value: a global function, or a method bound to `self`. */
struct function {
    const struct builtin *builtin;
    struct value self;
};

struct cycler {
    const struct array *items;
    size_t index;
};

extern const struct builtin filter_text_table[], filter_list_table[], filter_number_table[],
    predicate_table[], method_string_table[], method_list_table[], method_dict_table[],
    loop_method_table[], global_table[], global_cycler_table[];

/* Each look-up returns NULL for an unknown name. */
const struct builtin *builtin_filter(const struct str *name);
const struct builtin *builtin_test(const struct str *name);
const struct builtin *builtin_global(const struct str *name);
const struct builtin *builtin_method(struct value self, const struct str *name);
noreturn void builtin_fail_unknown(struct vm *vm, bool test, const struct str *name);

struct value builtin_bind(struct vm *vm, const struct builtin *builtin, struct value self);
struct value builtin_call(struct vm *vm, const struct builtin *builtin, struct value self,
                          const struct args *args);

/* Calls the string method `name`, for the filters and tests that wrap one. */
struct value builtin_call_method(struct vm *vm, struct value string, const char *name,
                                 size_t n_args, const struct value *values);

static inline int64_t builtin_int(const struct call *call, size_t index, int64_t fallback)
{
    return value_is_given(call->arg[index]) ? value_as_int(call->vm, call->arg[index]) : fallback;
}
