#include "libkv/jinja/repr.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "libkv/jinja/array.h"
#include "libkv/jinja/dict.h"
#include "libkv/jinja/unicode.h"

enum { NUMBER_BYTES = 40, ESCAPE_BYTES = 16, STEPS_PER_PRINTF = 16 };

/* Writes `real` in exponent notation, and returns whether the text parses back to `real`. */
static bool write_exactly(char text[static NUMBER_BYTES], double real, int n_decimals)
{
    snprintf(text, NUMBER_BYTES, "%.*e", MIN(n_decimals, DBL_DECIMAL_DIG), real);
    if (strtod(text, NULL) == real)
        return true;
    /*
     * Doubles are twice as far apart above a power of two as below it, so the next decimal up may
     * parse back correctly when the nearest decimal does not.
     */
    char *last = strchr(text, 'e') - 1;
    *last += *last < '9';
    return strtod(text, NULL) == real;
}

/* Python's repr() of a float: the fewest digits that parse back to `real`. */
static void write_float(struct vm *vm, char text[static NUMBER_BYTES], double real)
{
    if (!isfinite(real)) {
        snprintf(text, NUMBER_BYTES, "%s", isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
        return;
    }
    int n_decimals = 0;
    while (!write_exactly(text, real, n_decimals))
        n_decimals++;
    vm_charge(vm, (n_decimals + 1) * 4 * STEPS_PER_PRINTF);
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, NUMBER_BYTES, "%.*f", MAX(n_decimals - exponent, 1), real);
}

static void add_scalar(struct str_builder *out, struct value value, bool json)
{
    char number[NUMBER_BYTES];
    const char *text = number;
    vm_charge(out->vm, STEPS_PER_PRINTF);
    if (value.type == VALUE_NONE)
        text = json ? "null" : "None";
    else if (value.type == VALUE_BOOL && json)
        text = value.integer ? "true" : "false";
    else if (value.type == VALUE_BOOL)
        text = value.integer ? "True" : "False";
    else if (value.type == VALUE_INT && value.huge)
        snprintf(number, sizeof number, "%" PRIu64, (uint64_t)value.integer);
    else if (value.type == VALUE_INT)
        snprintf(number, sizeof number, "%" PRId64, value.integer);
    else if (json && !isfinite(value.real))
        text = isnan(value.real) ? "NaN" : value.real < 0 ? "-Infinity" : "Infinity";
    else
        write_float(out->vm, number, value.real);
    str_add_bytes(out, text, strlen(text), !value.untrusted);
}

enum quoting { PYTHON_SINGLE, PYTHON_DOUBLE, JSON, JSON_ASCII, HTML };

static const char *short_escape(int32_t code, enum quoting quoting)
{
    static const char *const escapes[][0x80] = {
        [PYTHON_SINGLE] =
            {['\\'] = "\\\\", ['\n'] = "\\n", ['\r'] = "\\r", ['\t'] = "\\t", ['\''] = "\\'"},
        [PYTHON_DOUBLE] = {['\\'] = "\\\\", ['\n'] = "\\n", ['\r'] = "\\r", ['\t'] = "\\t"},
        [JSON] = {['\\'] = "\\\\",
                  ['\n'] = "\\n",
                  ['\r'] = "\\r",
                  ['\t'] = "\\t",
                  ['"'] = "\\\"",
                  ['\b'] = "\\b",
                  ['\f'] = "\\f"},
        [HTML] =
            {['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['\''] = "&#39;", ['"'] = "&#34;"},
    };
    return code >= 0 && code < 0x80 ? escapes[quoting == JSON_ASCII ? JSON : quoting][code] : NULL;
}

/* Returns the escape for `code`, which may be stored in `text`, or NULL if `code` needs none. */
static const char *escape(int32_t code, enum quoting quoting, char text[static ESCAPE_BYTES])
{
    const char *known = short_escape(code, quoting);
    if (known || quoting == HTML || (code >= ' ' && code <= '~'))
        return known;
    bool python = quoting == PYTHON_SINGLE || quoting == PYTHON_DOUBLE;
    if (python ? unicode_is_printable(code) : quoting == JSON && code >= ' ')
        return NULL;

    unsigned bits = (unsigned)code & 0x1fffff;
    if (python && bits <= 0xff)
        snprintf(text, ESCAPE_BYTES, "\\x%02x", bits);
    else if (bits <= 0xffff)
        snprintf(text, ESCAPE_BYTES, "\\u%04x", bits);
    else if (python)
        snprintf(text, ESCAPE_BYTES, "\\U%08x", bits);
    else
        snprintf(text, ESCAPE_BYTES, "\\u%04x\\u%04x", 0xd7c0 + (bits >> 10),
                 0xdc00 + (bits & 0x3ff));
    return text;
}

static void add_escaped(struct str_builder *out, const struct str *str, enum quoting quoting)
{
    static const char *const quotes[] = {"'", "\"", "\"", "\"", ""};
    size_t n_done = 0;
    str_add_untrusted(out, quotes[quoting]);
    for (size_t at = 0; at < str->size;) {
        size_t start = at;
        char text[ESCAPE_BYTES];
        const char *escaped = escape(str_next(out->vm, str, &at), quoting, text);
        if (!escaped)
            continue;
        str_add_part(out, str, n_done, start);
        str_add_bytes(out, escaped, strlen(escaped), str_trusted_at(str, start));
        n_done = at;
    }
    str_add_part(out, str, n_done, str->size);
    str_add_untrusted(out, quotes[quoting]);
}

static void add_string(struct str_builder *out, struct value value)
{
    const struct str *str = value.string;
    bool use_double = memchr(str->bytes, '\'', str->size) && !memchr(str->bytes, '"', str->size);
    str_add_untrusted(out, value.markup ? "Markup(" : "");
    add_escaped(out, str, use_double ? PYTHON_DOUBLE : PYTHON_SINGLE);
    str_add_untrusted(out, value.markup ? ")" : "");
}

static void add_array(struct str_builder *out, struct value value)
{
    bool tuple = value.type == VALUE_TUPLE, view = value.type >= VALUE_KEYS;
    str_add_untrusted(out, view ? value_type_name(value) : "");
    str_add_untrusted(out, view ? "([" : tuple ? "(" : "[");
    for (size_t i = 0; i < value.array->n; i++) {
        str_add_untrusted(out, i ? ", " : "");
        repr_add(out, array_at(value.array, i));
    }
    str_add_untrusted(out, tuple && value.array->n == 1 ? "," : "");
    str_add_untrusted(out, view ? "])" : tuple ? ")" : "]");
}

static void add_range(struct str_builder *out, const struct array *range)
{
    str_add_untrusted(out, "range(");
    repr_add(out, array_at(range, 0));
    str_add_untrusted(out, ", ");
    repr_add(out, array_at(range, range->n));
    if (range->step != 1) {
        str_add_untrusted(out, ", ");
        repr_add(out, value_int(range->step));
    }
    str_add_untrusted(out, ")");
}

static void add_dict(struct str_builder *out, struct value value)
{
    str_add_untrusted(out, value.type == VALUE_NAMESPACE ? "<Namespace {" : "{");
    for (size_t i = 0; i < value.dict->n; i++) {
        str_add_untrusted(out, i ? ", " : "");
        repr_add(out, value.dict->entries[i].key);
        str_add_untrusted(out, ": ");
        repr_add(out, value.dict->entries[i].value);
    }
    str_add_untrusted(out, value.type == VALUE_NAMESPACE ? "}>" : "}");
}

void repr_add(struct str_builder *out, struct value value)
{
    vm_enter(out->vm);
    switch (value.type) {
    case VALUE_UNDEFINED:
        str_add_untrusted(out, "Undefined");
        break;
    case VALUE_NONE ... VALUE_FLOAT:
        add_scalar(out, value, false);
        break;
    case VALUE_STRING:
        add_string(out, value);
        break;
    case VALUE_LIST ... VALUE_TUPLE:
    case VALUE_KEYS ... VALUE_ITEMS:
        add_array(out, value);
        break;
    case VALUE_RANGE:
        add_range(out, value.array);
        break;
    case VALUE_DICT ... VALUE_NAMESPACE:
        add_dict(out, value);
        break;
    default: /* Python would print an address, which no prompt can depend on. */
        str_add_untrusted(out, "<");
        str_add_untrusted(out, value_type_name(value));
        str_add_untrusted(out, ">");
    }
    vm_leave(out->vm);
}

struct str *repr_str(struct vm *vm, struct value value)
{
    if (value.type == VALUE_STRING)
        return value.string;
    struct str_builder out = {.vm = vm};
    if (value.type != VALUE_UNDEFINED)
        repr_add(&out, value);
    return str_finish(&out);
}

struct value repr_escape(struct vm *vm, struct value value)
{
    if (value.markup)
        return value;
    struct str_builder out = {.vm = vm};
    add_escaped(&out, repr_str(vm, value), HTML);
    return (struct value){.type = VALUE_STRING, .markup = true, .string = str_finish(&out)};
}

static void add_json_break(struct str_builder *out, const struct repr_json_style *style, int level)
{
    if (style->indent) {
        str_add_untrusted(out, "\n");
        str_add_repeated(out, style->indent, level);
    }
}

static void add_json(struct str_builder *out, struct value value,
                     const struct repr_json_style *style, int level);

static void add_json_key(struct str_builder *out, struct value key,
                         const struct repr_json_style *style)
{
    if (key.type < VALUE_NONE || key.type > VALUE_STRING)
        value_fail_type(out->vm, key, "a key that JSON can hold");
    const char *quote = key.type == VALUE_STRING ? "" : "\"";
    str_add_untrusted(out, quote);
    add_json(out, key, style, 0);
    str_add_untrusted(out, quote);
    str_add(out, style->colon);
}

static void add_json_container(struct str_builder *out, struct value value,
                               const struct repr_json_style *style, int level)
{
    struct vm *vm = out->vm;
    bool object = value.type == VALUE_DICT;
    const struct array *items = object ? dict_view(vm, value.dict, VALUE_VALUES) : value.array;
    const struct array *keys = object ? dict_view(vm, value.dict, VALUE_KEYS) : NULL;
    if (object && style->sort_keys) {
        items = array_sorted(vm, items, keys, false);
        keys = array_sorted(vm, keys, keys, false);
    }

    str_add_untrusted(out, object ? "{" : "[");
    for (size_t i = 0; i < items->n; i++) {
        if (i)
            str_add(out, style->comma);
        add_json_break(out, style, level + 1);
        if (object)
            add_json_key(out, array_at(keys, i), style);
        add_json(out, array_at(items, i), style, level + 1);
    }
    if (items->n)
        add_json_break(out, style, level);
    str_add_untrusted(out, object ? "}" : "]");
}

static void add_json(struct str_builder *out, struct value value,
                     const struct repr_json_style *style, int level)
{
    vm_enter(out->vm);
    if (value.type == VALUE_NONE || value_is_number(value))
        add_scalar(out, value, true);
    else if (value.type == VALUE_STRING)
        add_escaped(out, value.string, style->ensure_ascii ? JSON_ASCII : JSON);
    else if (value.type == VALUE_LIST || value.type == VALUE_TUPLE || value.type == VALUE_DICT)
        add_json_container(out, value, style, level);
    else
        value_fail_type(out->vm, value, "something that JSON can hold");
    vm_leave(out->vm);
}

void repr_add_json(struct str_builder *out, struct value value, const struct repr_json_style *style)
{
    add_json(out, value, style, 0);
}
