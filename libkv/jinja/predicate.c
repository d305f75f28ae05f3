/* Jinja's tests: the predicates that may follow `is`. */
#include "libkv/jinja/binary.h"
#include "libkv/jinja/builtin.h"
#include "libkv/jinja/repr.h"

#define TYPE(name) (1 << VALUE_##name)

/* Jinja's type tests use duck typing, so Undefined counts as a sequence, iterable and callable. */
enum {
    NUMBERS = TYPE(BOOL) | TYPE(INT) | TYPE(FLOAT),
    SEQUENCES =
        TYPE(UNDEFINED) | TYPE(STRING) | TYPE(LIST) | TYPE(TUPLE) | TYPE(RANGE) | TYPE(DICT),
    ITERABLES = SEQUENCES | TYPE(KEYS) | TYPE(VALUES) | TYPE(ITEMS) | TYPE(ITERATOR) | TYPE(LOOP),
    CALLABLES = TYPE(UNDEFINED) | TYPE(LOOP) | TYPE(MACRO) | TYPE(FUNCTION),
};

static struct value has_type(struct call *call)
{
    return value_bool(call->variant & (1 << call->self.type));
}

static struct value is_bool(struct call *call)
{
    return value_bool(call->self.type == VALUE_BOOL && call->self.integer == call->variant);
}

static struct value compares(struct call *call)
{
    return binary_apply(call->vm, call->variant, call->self, call->arg[0]);
}

/* even, odd and divisibleby. The variant is the expected remainder. */
static struct value has_remainder(struct call *call)
{
    struct value divisor = value_or(call->arg[0], value_int(2));
    struct value rest = binary_apply(call->vm, BINARY_MODULO, call->self, divisor);
    return value_bool(value_equal(call->vm, rest, value_int(call->variant)));
}

static struct value is_same(struct call *call)
{
    struct value a = call->self, b = call->arg[0];
    if (a.type != b.type || a.type == VALUE_UNDEFINED)
        return value_bool(false);
    return value_bool(a.type <= VALUE_STRING ? value_equal(call->vm, a, b) : a.dict == b.dict);
}

static struct value has_case(struct call *call)
{
    struct value text = value_string(repr_str(call->vm, call->self));
    return builtin_call_method(call->vm, text, call->variant ? "isupper" : "islower", 0, NULL);
}

static struct value is_escaped(struct call *call)
{
    return value_bool(call->self.markup);
}

static struct value names_builtin(struct call *call)
{
    return value_bool(call->self.type == VALUE_STRING &&
                      (call->variant ? builtin_test : builtin_filter)(call->self.string));
}

const struct builtin predicate_table[] = {
    {"!=", compares, "other", BINARY_NOT_EQUAL},
    {"<", compares, "other", BINARY_LESS},
    {"<=", compares, "other", BINARY_LESS_EQUAL},
    {"==", compares, "other", BINARY_EQUAL},
    {">", compares, "other", BINARY_GREATER},
    {">=", compares, "other", BINARY_GREATER_EQUAL},
    {"boolean", has_type, "", TYPE(BOOL)},
    {"callable", has_type, "", CALLABLES},
    {"defined", has_type, "", ~TYPE(UNDEFINED)},
    {"divisibleby", has_remainder, "num", 0},
    {"eq", compares, "other", BINARY_EQUAL},
    {"equalto", compares, "other", BINARY_EQUAL},
    {"escaped", is_escaped, "", 0},
    {"even", has_remainder, "", 0},
    {"false", is_bool, "", false},
    {"filter", names_builtin, "", false},
    {"float", has_type, "", TYPE(FLOAT)},
    {"ge", compares, "other", BINARY_GREATER_EQUAL},
    {"greaterthan", compares, "other", BINARY_GREATER},
    {"gt", compares, "other", BINARY_GREATER},
    {"in", compares, "seq", BINARY_IN},
    {"integer", has_type, "", TYPE(INT)},
    {"iterable", has_type, "", ITERABLES},
    {"le", compares, "other", BINARY_LESS_EQUAL},
    {"lessthan", compares, "other", BINARY_LESS},
    {"lower", has_case, "", false},
    {"lt", compares, "other", BINARY_LESS},
    {"mapping", has_type, "", TYPE(DICT)},
    {"ne", compares, "other", BINARY_NOT_EQUAL},
    {"none", has_type, "", TYPE(NONE)},
    {"number", has_type, "", NUMBERS},
    {"odd", has_remainder, "", 1},
    {"sameas", is_same, "other", 0},
    {"sequence", has_type, "", SEQUENCES},
    {"string", has_type, "", TYPE(STRING)},
    {"test", names_builtin, "", true},
    {"true", is_bool, "", true},
    {"undefined", has_type, "", TYPE(UNDEFINED)},
    {"upper", has_case, "", true},
    {0},
};
