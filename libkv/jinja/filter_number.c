/* The filters that produce numbers. A number parsed from untrusted text is untrusted. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>

#include "libkv/jinja/binary.h"
#include "libkv/jinja/builtin.h"

/*
 * The string without outer white space or underscores between digits, for strtod and strtoll.
 * Returns NULL if the string is blank or contains a NUL.
 */
static const char *number_text(struct vm *vm, struct value string)
{
    const struct str *str = builtin_call_method(vm, string, "strip", 0, NULL).string;
    char *text = str_to_c(vm, str), *next = text;
    if (!str->size || strlen(text) < str->size)
        return NULL;
    for (size_t i = 0; i < str->size; i++) {
        bool groups = i && str->bytes[i] == '_' && isxdigit((unsigned char)str->bytes[i - 1]) &&
                      isxdigit((unsigned char)text[i + 1]);
        if (!groups)
            *next++ = str->bytes[i];
    }
    *next = '\0';
    return text;
}

static bool is_untrusted(struct vm *vm, struct value value)
{
    return value.type == VALUE_STRING ? !str_all_trusted(vm, value.string) : value.untrusted;
}

static bool read_float(struct vm *vm, struct value value, double *real)
{
    value_need_defined(vm, value);
    if (value_is_number(value)) {
        *real = value_as_float(vm, value);
        return true;
    }
    const char *text = value.type == VALUE_STRING ? number_text(vm, value) : NULL;
    if (!text || strpbrk(text, "xX(")) /* strtod also accepts hex floats and nan(...). */
        return false;
    char *end;
    *real = strtod(text, &end);
    return !*end;
}

static bool read_integer(struct vm *vm, struct value string, int64_t base, int64_t *integer)
{
    const char *text = number_text(vm, string);
    if (!text || base < 0 || base == 1 || base > 36)
        return false;
    if (text[0] == '0' && ((base == 2 && text[1] == 'b') || (base == 8 && text[1] == 'o')))
        text += 2;
    char *end;
    errno = 0;
    *integer = strtoll(text, &end, (int)base);
    return end > text && !*end && !errno;
}

static int64_t whole_part(struct vm *vm, double real)
{
    if (!(fabs(real) < 0x1p63))
        vm_fail(vm, "an integer is beyond 64 bits");
    return (int64_t)real;
}

static struct value to_float(struct call *call)
{
    double real;
    if (!read_float(call->vm, call->self, &real))
        return value_or(call->arg[0], value_float(0));
    return value_tainted(value_float(real), is_untrusted(call->vm, call->self));
}

static struct value to_int(struct call *call)
{
    struct vm *vm = call->vm;
    struct value self = call->self;
    if (value_is_integer(self)) {
        self.type = VALUE_INT;
        return self;
    }
    int64_t integer;
    if (self.type != VALUE_STRING || !read_integer(vm, self, builtin_int(call, 1, 10), &integer)) {
        double real;
        if (!read_float(vm, self, &real) || !isfinite(real))
            return value_or(call->arg[0], value_int(0));
        integer = whole_part(vm, real);
    }
    return value_tainted(value_int(integer), is_untrusted(vm, self));
}

static struct value absolute(struct call *call)
{
    int sign = signbit(value_as_float(call->vm, call->self)) ? -1 : 1;
    return binary_apply(call->vm, BINARY_MULTIPLY, value_int(sign), call->self);
}

/* Rounds to `n_decimals` places, half to even. printf decides ties on the exact binary value. */
static double round_common(struct vm *vm, double real, int n_decimals)
{
    if (n_decimals < 0)
        return nearbyint(real / pow(10, -n_decimals)) * pow(10, -n_decimals);
    char text[640];
    vm_charge(vm, sizeof text);
    snprintf(text, sizeof text, "%.*f", n_decimals, real);
    return strtod(text, NULL);
}

static struct value round_number(struct call *call)
{
    struct vm *vm = call->vm;
    double real = value_as_float(vm, call->self);
    int64_t precision = builtin_int(call, 0, 0);
    int n_decimals = (int)MAX(MIN(precision, 308), -308);
    const struct str *method =
        value_is_given(call->arg[1]) ? value_as_string(vm, call->arg[1]) : NULL;

    struct value result;
    if (method && (str_is(method, "ceil") || str_is(method, "floor"))) {
        double scale = pow(10, n_decimals);
        /* Python goes through an integer here, so adding 0.0 removes a negative zero. */
        result = value_float(((str_is(method, "ceil") ? ceil : floor)(real * scale) + 0.0) / scale);
    } else if (method && !str_is(method, "common")) {
        vm_fail(vm, "the method of 'round' must be common, ceil or floor");
    } else if (call->self.type == VALUE_FLOAT && call->arg[0].type == VALUE_NONE) {
        result = value_int(whole_part(vm, round_common(vm, real, 0)));
    } else if (call->self.type == VALUE_FLOAT) {
        result = value_float(round_common(vm, real, n_decimals));
    } else {
        result = value_int(n_decimals < 0 ? whole_part(vm, round_common(vm, real, n_decimals))
                                          : value_as_int(vm, call->self));
    }
    return value_tainted(result, call->self.untrusted);
}

const struct builtin filter_number_table[] = {
    {"abs", absolute, "", 0},
    {"float", to_float, "default?", 0},
    {"int", to_int, "default? base?", 0},
    {"round", round_number, "precision? method?", 0},
    {0},
};
