#include "libkv/jinja/binary.h"

#include <math.h>

#include "libkv/jinja/array.h"
#include "libkv/jinja/format.h"
#include "libkv/jinja/repr.h"

const struct binary_syntax binary_ops[N_BINARY_OPS] = {
    [BINARY_EQUAL] = {"==", LEVEL_COMPARE},  [BINARY_NOT_EQUAL] = {"!=", LEVEL_COMPARE},
    [BINARY_LESS] = {"<", LEVEL_COMPARE},    [BINARY_LESS_EQUAL] = {"<=", LEVEL_COMPARE},
    [BINARY_GREATER] = {">", LEVEL_COMPARE}, [BINARY_GREATER_EQUAL] = {">=", LEVEL_COMPARE},
    [BINARY_IN] = {"in", LEVEL_COMPARE},     [BINARY_NOT_IN] = {"not in", LEVEL_COMPARE},
    [BINARY_ADD] = {"+", LEVEL_SUM},         [BINARY_SUBTRACT] = {"-", LEVEL_SUM},
    [BINARY_CONCAT] = {"~", LEVEL_CONCAT},   [BINARY_MULTIPLY] = {"*", LEVEL_PRODUCT},
    [BINARY_DIVIDE] = {"/", LEVEL_PRODUCT},  [BINARY_FLOOR_DIVIDE] = {"//", LEVEL_PRODUCT},
    [BINARY_MODULO] = {"%", LEVEL_PRODUCT},  [BINARY_POWER] = {"**", LEVEL_POWER},
};

static bool compare(struct vm *vm, enum binary_op op, struct value a, struct value b)
{
    switch (op) {
    case BINARY_EQUAL:
        return value_equal(vm, a, b);
    case BINARY_NOT_EQUAL:
        return !value_equal(vm, a, b);
    case BINARY_LESS:
        return value_less(vm, a, b);
    case BINARY_LESS_EQUAL:
        return value_less(vm, a, b) || value_equal(vm, a, b);
    case BINARY_GREATER:
        return value_less(vm, b, a);
    case BINARY_GREATER_EQUAL:
        return value_less(vm, b, a) || value_equal(vm, a, b);
    default:
        return value_contains(vm, b, a) == (op == BINARY_IN);
    }
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static bool overflows(enum binary_op op, int64_t a, int64_t b, int64_t *result)
{
    switch (op) {
    case BINARY_ADD:
        return __builtin_add_overflow(a, b, result);
    case BINARY_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case BINARY_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case BINARY_POWER:
        return power_overflows(a, b, result);
    default:
        if (b == -1) /* INT64_MIN / -1 traps. */
            return __builtin_sub_overflow(0, op == BINARY_MODULO ? 0 : a, result);
        bool rounds_up = a % b && (a < 0) != (b < 0);
        *result = op == BINARY_MODULO ? a % b + (rounds_up ? b : 0) : a / b - rounds_up;
        return false;
    }
}

static double apply_to_floats(enum binary_op op, double a, double b)
{
    switch (op) {
    case BINARY_ADD:
        return a + b;
    case BINARY_SUBTRACT:
        return a - b;
    case BINARY_MULTIPLY:
        return a * b;
    case BINARY_DIVIDE:
        return a / b;
    case BINARY_POWER:
        return pow(a, b);
    default: {
        double rest = fmod(a, b);
        bool rounds_up = rest != 0 && (rest < 0) != (b < 0);
        if (op == BINARY_FLOOR_DIVIDE)
            return round((a - rest) / b) - rounds_up;
        return rounds_up ? rest + b : copysign(rest, b);
    }
    }
}

static struct value apply_to_numbers(struct vm *vm, enum binary_op op, struct value a,
                                     struct value b)
{
    bool divides = op == BINARY_DIVIDE || op == BINARY_FLOOR_DIVIDE || op == BINARY_MODULO;
    bool inverts = op == BINARY_POWER && value_as_float(vm, b) < 0;
    if ((divides && !value_truth(b)) || (inverts && !value_truth(a)))
        vm_fail(vm, "division by zero");
    if (a.type == VALUE_FLOAT || b.type == VALUE_FLOAT || op == BINARY_DIVIDE || inverts) {
        /* fmod is slow on operands of very different magnitude. */
        vm_charge(vm, divides ? 64 : 1);
        return value_float(apply_to_floats(op, value_as_float(vm, a), value_as_float(vm, b)));
    }
    int64_t result;
    if (overflows(op, value_as_int(vm, a), value_as_int(vm, b), &result))
        vm_fail(vm, "the result of '%s' is beyond 64 bits", binary_ops[op].symbol);
    return value_int(result);
}

static bool is_repeatable(struct value value)
{
    return value.type == VALUE_STRING || value.type == VALUE_LIST || value.type == VALUE_TUPLE;
}

static struct value repeat(struct vm *vm, struct value value, int64_t n)
{
    if (value.type == VALUE_STRING) {
        struct str_builder out = {.vm = vm};
        str_add_repeated(&out, value.string, n);
        return value_string_like(value, str_finish(&out));
    }
    struct array *array = array_new(vm, 0);
    for (; n > 0 && value.array->n; n--)
        array_add_all(vm, array, value.array);
    return value_array(value.type, array);
}

static struct value join(struct vm *vm, struct value a, struct value b)
{
    if (a.type != VALUE_STRING)
        return value_array(a.type, array_concat(vm, a.array, b.array));
    if (a.markup || b.markup) {
        a = repr_escape(vm, a);
        b = repr_escape(vm, b);
    }
    return value_string_like(a, str_concat(vm, a.string, b.string));
}

struct value binary_apply(struct vm *vm, enum binary_op op, struct value a, struct value b)
{
    if (binary_ops[op].level == LEVEL_COMPARE)
        return value_bool(compare(vm, op, a, b));
    if (op == BINARY_CONCAT)
        return value_string(str_concat(vm, repr_str(vm, a), repr_str(vm, b)));
    if (value_is_number(a) && value_is_number(b))
        return value_tainted(apply_to_numbers(vm, op, a, b), a.untrusted || b.untrusted);
    if (op == BINARY_ADD && a.type == b.type && is_repeatable(a))
        return join(vm, a, b);
    if (op == BINARY_MULTIPLY && is_repeatable(a) && value_is_integer(b))
        return repeat(vm, a, value_as_int(vm, b));
    if (op == BINARY_MULTIPLY && is_repeatable(b) && value_is_integer(a))
        return repeat(vm, b, value_as_int(vm, a));
    if (op == BINARY_MODULO && a.type == VALUE_STRING)
        return format_percent(vm, a, b);
    value_need_defined(vm, a);
    value_need_defined(vm, b);
    vm_fail(vm, "cannot apply '%s' to %s and %s", binary_ops[op].symbol, value_type_name(a),
            value_type_name(b));
}
