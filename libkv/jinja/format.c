/* Both format syntaxes are parsed into a `struct spec`, and share the code that writes a field. */
#include "libkv/jinja/format.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "libkv/jinja/access.h"
#include "libkv/jinja/repr.h"

enum { PRECISION_MAX = 400, DIGITS_MAX = PRECISION_MAX + 320 };

struct spec {
    struct str *fill; /* or NULL, for spaces */
    char align, sign, grouping, type;
    bool alternate;
    int64_t width, precision; /* precision is -1 if not given */
};

struct scanner {
    struct vm *vm;
    struct str *str;
    size_t at;
};

/* Consumes and returns the next byte if it is one of `choices`; otherwise returns NUL. */
static char accept(struct scanner *in, const char *choices)
{
    char next = in->at < in->str->size ? in->str->bytes[in->at] : '\0';
    vm_charge(in->vm, 1);
    return next && strchr(choices, next) ? in->str->bytes[in->at++] : '\0';
}

/* Consumes and returns the text before the next of the bytes in `stops`, or to the end. */
static struct str *accept_until(struct scanner *in, const char *stops)
{
    size_t from = in->at;
    while (in->at < in->str->size &&
           !(in->str->bytes[in->at] && strchr(stops, in->str->bytes[in->at])))
        in->at++;
    vm_charge(in->vm, in->at - from);
    return str_sub(in->vm, in->str, from, in->at);
}

/* Consumes a decimal number. Returns -1 if there are no digits. */
static int64_t accept_number(struct scanner *in)
{
    int64_t number = -1;
    for (char digit; (digit = accept(in, "0123456789"));)
        number = MIN(MAX(number, 0) * 10 + (digit - '0'), INT32_MAX);
    return number;
}

static void add_padded(struct str_builder *out, const struct spec *spec, const char *prefix,
                       struct str *body)
{
    const struct str space = {.bytes = " ", .size = 1}, *fill = spec->fill ? spec->fill : &space;
    int64_t n = spec->width - (int64_t)(strlen(prefix) + str_length(out->vm, body));
    int64_t n_before = spec->align == '>' ? n : spec->align == '^' ? n / 2 : 0;
    str_add_repeated(out, fill, n_before);
    str_add_untrusted(out, prefix);
    str_add_repeated(out, fill, spec->align == '=' ? n : 0);
    str_add(out, body);
    str_add_repeated(out, fill, spec->align == '=' ? 0 : n - n_before);
}

static void add_text(struct str_builder *out, const struct spec *spec, struct str *text)
{
    if (spec->precision >= 0 && (size_t)spec->precision < str_length(out->vm, text))
        text = str_sub(out->vm, text, 0, str_offset(out->vm, text, spec->precision));
    add_padded(out, spec, "", text);
}

/* The conversion 'c'. Numbers could form any text this way, so the result is never trusted. */
static struct str *character(struct vm *vm, int64_t code)
{
    if (code < 0 || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        vm_fail(vm, "%jd is not a character", (intmax_t)code);
    struct str_builder out = {.vm = vm};
    str_add_char(&out, (int32_t)code, false);
    return str_finish(&out);
}

static void write_integer(char digits[static DIGITS_MAX], const struct spec *spec, uint64_t number)
{
    unsigned base = spec->type == 'b' ? 2 : spec->type == 'o' ? 8 : spec->type == 'd' ? 10 : 16;
    int64_t n = 1;
    for (uint64_t rest = number; rest >= base; rest /= base)
        n++;
    n = MAX(n, spec->precision);
    for (digits[n] = '\0'; n--; number /= base)
        digits[n] = "0123456789abcdef"[number % base];
}

static void write_float(struct vm *vm, char digits[static DIGITS_MAX], const struct spec *spec,
                        double real)
{
    int precision = spec->precision < 0 ? 6 : (int)spec->precision, type = tolower(spec->type);
    if (type == '%')
        snprintf(digits, DIGITS_MAX, "%.*f%%", precision, real * 100);
    else if (type == 'f')
        snprintf(digits, DIGITS_MAX, "%.*f", precision, real);
    else if (type == 'e')
        snprintf(digits, DIGITS_MAX, "%.*e", precision, real);
    else if (type == 'g' || spec->precision >= 0)
        snprintf(digits, DIGITS_MAX, "%.*g", precision, real);
    else
        snprintf(digits, DIGITS_MAX, "%s", str_to_c(vm, repr_str(vm, value_float(real))));

    size_t size = strlen(digits);
    if (type || spec->precision < 0 || strspn(digits, "0123456789") < size)
        return;
    /* Without a type, a whole number shows ".0", and that digit counts against the precision. */
    if ((int)size < precision) {
        snprintf(digits + size, DIGITS_MAX - size, ".0");
    } else {
        snprintf(digits, DIGITS_MAX, "%.*e", (int)size - 1, real);
        char *exponent = strchr(digits, 'e'), *end = exponent;
        while (end > digits + 1 && (end[-1] == '0' || end[-1] == '.'))
            end--;
        memmove(end, exponent, strlen(exponent) + 1);
    }
}

static void add_number(struct str_builder *out, const struct spec *spec, struct value number)
{
    struct vm *vm = out->vm;
    if (spec->precision > PRECISION_MAX)
        vm_fail(vm, "a precision is over the limit of %d", PRECISION_MAX);
    char digits[DIGITS_MAX], prefix[4] = "";
    bool integral = spec->type && strchr("bdoxX", spec->type);
    bool negative = signbit(value_as_float(vm, number));
    vm_charge(vm, DIGITS_MAX);
    if (integral) {
        uint64_t bits = (uint64_t)value_as_int(vm, number);
        write_integer(digits, spec, negative ? -bits : bits);
    } else {
        write_float(vm, digits, spec, fabs(value_as_float(vm, number)));
    }

    char *next = prefix;
    if (negative || spec->sign == '+' || spec->sign == ' ')
        *next++ = negative ? '-' : spec->sign;
    if (spec->alternate && integral && spec->type != 'd') {
        *next++ = '0';
        *next++ = spec->type;
    }

    struct str_builder body = {.vm = vm};
    size_t n_whole = integral ? strlen(digits) : strspn(digits, "0123456789");
    size_t group = integral && spec->type != 'd' ? 4 : 3;
    for (size_t i = 0; digits[i]; i++) {
        if (spec->grouping && i && i < n_whole && (n_whole - i) % group == 0)
            str_add_char(&body, spec->grouping, false);
        str_add_char(&body, isupper(spec->type) ? toupper(digits[i]) : digits[i],
                     !number.untrusted);
    }
    add_padded(out, spec, prefix, str_finish(&body));
}

static struct value quoted(struct vm *vm, struct value value)
{
    struct str_builder out = {.vm = vm};
    repr_add(&out, value);
    return value_string(str_finish(&out));
}

struct percent {
    struct scanner in;
    struct value arguments;
    size_t n_used;
    bool markup;
};

static size_t count_arguments(const struct percent *percent)
{
    return percent->arguments.type == VALUE_TUPLE ? percent->arguments.array->n : 1;
}

static struct value next_argument(struct percent *percent)
{
    struct value all = percent->arguments;
    size_t i = percent->n_used++;
    if (i == count_arguments(percent))
        vm_fail(percent->in.vm, "too few arguments for the format");
    return all.type == VALUE_TUPLE ? array_at(all.array, i) : all;
}

static int64_t accept_size(struct percent *percent)
{
    if (!accept(&percent->in, "*"))
        return accept_number(&percent->in);
    int64_t size = value_as_int(percent->in.vm, next_argument(percent));
    return MAX(MIN(size, INT32_MAX), 0);
}

static struct spec parse_percent_spec(struct percent *percent)
{
    struct scanner *in = &percent->in;
    struct spec spec = {.align = '>', .precision = -1};
    bool zeros = false;
    for (char flag; (flag = accept(in, "-+ #0"));) {
        spec.align = flag == '-' ? '<' : spec.align;
        spec.sign = flag == '+' || (flag == ' ' && !spec.sign) ? flag : spec.sign;
        spec.alternate |= flag == '#';
        zeros |= flag == '0';
    }
    spec.width = accept_size(percent);
    if (accept(in, ".")) {
        int64_t precision = accept_size(percent);
        spec.precision = MAX(precision, 0);
    }
    accept(in, "hlL");
    spec.type = accept(in, "srcdiuoxXeEfFgG");
    if (!spec.type)
        vm_fail(in->vm, "unsupported conversion in the format '%.*s'", STR_ARG(in->str));
    if (strchr("iu", spec.type))
        spec.type = 'd';
    if (zeros && spec.align == '>' && !strchr("src", spec.type)) {
        spec.align = '=';
        spec.fill = str_new(in->vm, "0", 1, false);
    }
    return spec;
}

static void add_percent_field(struct str_builder *out, struct percent *percent)
{
    struct vm *vm = out->vm;
    struct value value = ABSENT;
    if (accept(&percent->in, "(")) {
        struct str *key = accept_until(&percent->in, ")");
        value = dict_get(vm, value_as_dict(vm, percent->arguments), value_string(key));
        if (!accept(&percent->in, ")") || value.type == VALUE_ABSENT)
            vm_fail(vm, "no argument '%.*s' for the format", STR_ARG(key));
    }
    struct spec spec = parse_percent_spec(percent);
    if (value.type == VALUE_ABSENT)
        value = next_argument(percent);

    if (spec.type == 'r')
        value = quoted(vm, value);
    if (spec.type == 'c' && (value.type != VALUE_STRING || str_length(vm, value.string) != 1))
        value = value_string(character(vm, value_as_int(vm, value)));
    if (spec.type == 'd' && value.type == VALUE_FLOAT && fabs(value.real) < 0x1p63)
        value = value_tainted(value_int((int64_t)value.real), value.untrusted);
    if (strchr("src", spec.type))
        add_text(out, &spec, repr_str(vm, percent->markup ? repr_escape(vm, value) : value));
    else
        add_number(out, &spec, value);
}

struct value format_percent(struct vm *vm, struct value pattern, struct value arguments)
{
    struct percent percent = {{vm, pattern.string, 0}, arguments, 0, pattern.markup};
    struct scanner *in = &percent.in;
    struct str_builder out = {.vm = vm};
    for (str_add(&out, accept_until(in, "%")); accept(in, "%");
         str_add(&out, accept_until(in, "%"))) {
        if (accept(in, "%"))
            str_add_part(&out, in->str, in->at - 1, in->at);
        else
            add_percent_field(&out, &percent);
    }
    /* Python does not report an unused argument if the argument could be a mapping. */
    bool optional = arguments.type == VALUE_DICT || arguments.type == VALUE_LIST ||
                    arguments.type == VALUE_UNDEFINED;
    if (!optional && percent.n_used < count_arguments(&percent))
        vm_fail(vm, "too many arguments for the format");
    return value_string_like(pattern, str_finish(&out));
}

struct braces {
    const struct args *args;
    size_t n_used;
    bool markup;
};

static struct spec parse_brace_spec(struct vm *vm, struct str *text, bool number)
{
    struct spec spec = {.precision = -1};
    struct scanner in = {vm, text, 0};
    size_t second = in.at = text->size ? str_offset(vm, text, 1) : 0;
    if ((spec.align = accept(&in, "<>^="))) {
        spec.fill = str_sub(vm, text, 0, second);
    } else {
        in.at = 0;
        spec.align = accept(&in, "<>^=");
    }
    spec.sign = accept(&in, "+- ");
    spec.alternate = accept(&in, "#");
    bool zeros = accept(&in, "0") && !spec.fill;
    if (zeros)
        spec.fill = str_new(vm, "0", 1, false);
    if (!spec.align)
        spec.align = !number ? '<' : zeros ? '=' : '>';
    spec.width = accept_number(&in);
    spec.grouping = accept(&in, ",_");
    if (accept(&in, "."))
        spec.precision = accept_number(&in);
    spec.type = accept(&in, number ? "bcdoxXeEfFgG%" : "s");
    if (in.at < text->size)
        vm_fail(vm, "unsupported format '%.*s' for a %s", STR_ARG(text),
                number ? "number" : "string");
    return spec;
}

/* A field's key: an integer if `name` is all digits, and otherwise the string. */
static struct value field_key(struct vm *vm, struct str *name)
{
    struct scanner in = {vm, name, 0};
    int64_t index = accept_number(&in);
    return index >= 0 && in.at == name->size ? value_int(index) : value_string(name);
}

static struct value parse_field_value(struct scanner *in, struct braces *braces)
{
    struct vm *vm = in->vm;
    const struct args *args = braces->args;
    struct str *name = accept_until(in, ".[!:}");
    struct value key = name->size ? field_key(vm, name) : value_int((int64_t)braces->n_used++);
    struct value value = ABSENT;
    if (key.type == VALUE_INT && (size_t)key.integer < args->n)
        value = args->values[key.integer];
    else if (key.type == VALUE_STRING && args->named)
        value = dict_get(vm, args->named, key);
    if (value.type == VALUE_ABSENT)
        vm_fail(vm, "no argument for {%.*s} in the format", STR_ARG(name));

    for (char step; (step = accept(in, ".["));) {
        if (step == '.') {
            value = access_attribute(vm, value, accept_until(in, ".[!:}"));
        } else {
            value = access_item(vm, value, field_key(vm, accept_until(in, "]")));
            accept(in, "]");
        }
    }
    char conversion = accept(in, "!") ? accept(in, "rs") : '\0';
    if (conversion)
        return conversion == 'r' ? quoted(vm, value) : value_string(repr_str(vm, value));
    return value;
}

/* Formats one replacement field, starting after its opening brace. */
static void add_brace_field(struct str_builder *out, struct scanner *in, struct braces *braces)
{
    struct vm *vm = in->vm;
    struct value value = parse_field_value(in, braces);
    struct str_builder text = {.vm = vm};
    vm_enter(vm);
    if (accept(in, ":"))
        for (str_add(&text, accept_until(in, "{}")); accept(in, "{");
             str_add(&text, accept_until(in, "{}")))
            add_brace_field(&text, in, braces);
    vm_leave(vm);
    if (!accept(in, "}"))
        vm_fail(vm, "malformed field in the format '%.*s'", STR_ARG(in->str));

    bool number = text.size && value_is_number(value);
    if (text.size && !number)
        value_as_string(vm, value);
    struct spec spec = parse_brace_spec(vm, str_finish(&text), number);
    if (number && !spec.type && value_is_integer(value))
        spec.type = 'd';
    if (spec.type == 'c')
        add_text(out, &spec, character(vm, value_as_int(vm, value)));
    else if (number)
        add_number(out, &spec, value);
    else
        add_text(out, &spec, repr_str(vm, braces->markup ? repr_escape(vm, value) : value));
}

struct value format_braces(struct vm *vm, struct value pattern, const struct args *args)
{
    struct braces braces = {args, 0, pattern.markup};
    struct scanner in = {vm, pattern.string, 0};
    struct str_builder out = {.vm = vm};
    for (;;) {
        str_add(&out, accept_until(&in, "{}"));
        char brace = accept(&in, "{}");
        if (!brace)
            return value_string_like(pattern, str_finish(&out));
        if (accept(&in, brace == '{' ? "{" : "}"))
            str_add_part(&out, in.str, in.at - 1, in.at);
        else if (brace == '{')
            add_brace_field(&out, &in, &braces);
        else
            vm_fail(vm, "a single '}' in the format '%.*s'", STR_ARG(in.str));
    }
}
