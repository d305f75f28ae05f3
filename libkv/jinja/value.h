/*
 * The values that templates compute with, which behave as Python's do.
 *
 * A value is two words, passed by copy. Whatever it points to is in a vm's arena. Only namespaces,
 * loops, cyclers and iterators are mutable.
 */
#pragma once

#include "libkv/jinja/str.h"

enum value_type {
    VALUE_ABSENT, /* an argument that was not given; templates never see it */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING,
    /* The types from here to VALUE_ITERATOR hold an array. */
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_KEYS,
    VALUE_VALUES,
    VALUE_ITEMS,
    VALUE_ITERATOR, /* a generator: always true, without a length, and used up by reading */
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_CYCLER,
    VALUE_MACRO,
    VALUE_FUNCTION,
};

struct value {
    enum value_type type;
    bool untrusted;      /* NONE to FLOAT: from untrusted input, so it prints as untrusted text */
    bool huge;           /* INT: a uint64_t above INT64_MAX, which integer arithmetic refuses */
    bool markup;         /* STRING: Jinja's Markup, which HTML-escapes any text joined to it */
    uint8_t parent_type; /* UNDEFINED: the type that lacks `string`; ABSENT for a variable */
    union {
        int64_t integer; /* BOOL too */
        double real;
        struct str *string; /* UNDEFINED too: the missing name, or NULL */
        struct array *array;
        struct dict *dict; /* NAMESPACE too */
        struct loop *loop;
        struct cycler *cycler;
        struct macro *macro;
        struct function *function;
    };
};

#define ABSENT ((struct value){.type = VALUE_ABSENT})
#define UNDEFINED ((struct value){.type = VALUE_UNDEFINED})
#define NONE ((struct value){.type = VALUE_NONE})

static inline struct value value_bool(bool truth)
{
    return (struct value){.type = VALUE_BOOL, .integer = truth};
}

static inline struct value value_int(int64_t integer)
{
    return (struct value){.type = VALUE_INT, .integer = integer};
}

static inline struct value value_float(double real)
{
    return (struct value){.type = VALUE_FLOAT, .real = real};
}

static inline struct value value_string(struct str *string)
{
    return (struct value){.type = VALUE_STRING, .string = string};
}

/* A string value that is Markup if `model` is Markup. */
static inline struct value value_string_like(struct value model, struct str *string)
{
    return (struct value){.type = VALUE_STRING, .markup = model.markup, .string = string};
}

static inline struct value value_array(enum value_type type, struct array *array)
{
    return (struct value){.type = type, .array = array};
}

static inline struct value value_dict(struct dict *dict)
{
    return (struct value){.type = VALUE_DICT, .dict = dict};
}

/* `number`, marked as untrusted if it was already or if `untrusted` is set. */
static inline struct value value_tainted(struct value number, bool untrusted)
{
    number.untrusted |= untrusted;
    return number;
}

static inline struct value value_or(struct value value, struct value fallback)
{
    return value.type == VALUE_ABSENT ? fallback : value;
}

/* Neither absent nor none. */
static inline bool value_is_given(struct value value)
{
    return value.type != VALUE_ABSENT && value.type != VALUE_NONE;
}

static inline bool value_is_integer(struct value value)
{
    return value.type == VALUE_BOOL || value.type == VALUE_INT;
}

static inline bool value_is_number(struct value value)
{
    return value_is_integer(value) || value.type == VALUE_FLOAT;
}

/* Whether `value` is a list, tuple or range, which templates may index. */
static inline bool value_is_sequence(struct value value)
{
    return value.type >= VALUE_LIST && value.type <= VALUE_RANGE;
}

const char *value_type_name(struct value value);
bool value_truth(struct value value);
bool value_equal(struct vm *vm, struct value a, struct value b);
bool value_less(struct vm *vm, struct value a, struct value b);
bool value_contains(struct vm *vm, struct value container, struct value item);
size_t value_length(struct vm *vm, struct value value);

/* The items that a loop over `value` visits. Consumes an iterator. */
struct array *value_items(struct vm *vm, struct value value);

/* Each conversion fails the rendering if `value` has the wrong type. */
int64_t value_as_int(struct vm *vm, struct value value);
double value_as_float(struct vm *vm, struct value value);
struct str *value_as_string(struct vm *vm, struct value value);
struct dict *value_as_dict(struct vm *vm, struct value value);

/* Fails, saying what was missing, if `value` is undefined. */
void value_need_defined(struct vm *vm, struct value value);
noreturn void value_fail_type(struct vm *vm, struct value value, const char *wanted);
