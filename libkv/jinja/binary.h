/* Python's binary operators, with integers limited to 64 bits. */
#pragma once

#include "libkv/jinja/value.h"

enum binary_op {
    BINARY_EQUAL,
    BINARY_NOT_EQUAL,
    BINARY_LESS,
    BINARY_LESS_EQUAL,
    BINARY_GREATER,
    BINARY_GREATER_EQUAL,
    BINARY_IN,
    BINARY_NOT_IN,
    BINARY_ADD,
    BINARY_SUBTRACT,
    BINARY_CONCAT,
    BINARY_MULTIPLY,
    BINARY_DIVIDE,
    BINARY_FLOOR_DIVIDE,
    BINARY_MODULO,
    BINARY_POWER,
    N_BINARY_OPS,
};

/* Precedence, loosest first. */
enum binary_level { LEVEL_COMPARE, LEVEL_SUM, LEVEL_CONCAT, LEVEL_PRODUCT, LEVEL_POWER };

extern const struct binary_syntax {
    const char *symbol;
    enum binary_level level;
} binary_ops[N_BINARY_OPS];

struct value binary_apply(struct vm *vm, enum binary_op op, struct value a, struct value b);
