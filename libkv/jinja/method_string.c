/* The methods of Python's strings. */
#include "libkv/jinja/access.h"
#include "libkv/jinja/format.h"
#include "libkv/jinja/repr.h"
#include "libkv/jinja/unicode.h"

enum side { LEFT = 1, RIGHT = 2, BOTH = LEFT | RIGHT };

static struct value substring(const struct call *call, size_t from, size_t to)
{
    return value_string_like(call->self, str_sub(call->vm, call->self.string, from, to));
}

static struct str *string_arg(const struct call *call, size_t index)
{
    return value_as_string(call->vm, call->arg[index]);
}

/* The text of `value` to insert into `self`, escaped for HTML if `self` is Markup. */
static struct str *inserted(const struct call *call, struct value value)
{
    return value_as_string(call->vm, call->self.markup ? repr_escape(call->vm, value) : value);
}

static struct value change_case(struct call *call)
{
    return value_string_like(call->self,
                             unicode_change_case(call->vm, call->self.string, call->variant));
}

/*
 * Moves from `at` towards `end`, in either direction, and returns where it stopped. Skips the
 * characters that are in `chars` if `among`, and otherwise the characters that are not. A NULL
 * `chars` means white space.
 */
static size_t skip(const struct call *call, size_t at, size_t end, const struct str *chars,
                   bool among)
{
    const struct str *str = call->self.string;
    for (size_t next = at; at != end; at = next) {
        int32_t code = (at < end ? str_next : str_previous)(call->vm, str, &next);
        struct str one = {.bytes = str->bytes + MIN(at, next),
                          .size = MAX(at, next) - MIN(at, next)};
        if ((chars ? str_find(call->vm, chars, &one, 0) >= 0 : unicode_is_space(code)) != among)
            break;
    }
    return at;
}

static struct value strip(struct call *call)
{
    const struct str *chars = value_is_given(call->arg[0]) ? string_arg(call, 0) : NULL;
    size_t from = 0, to = call->self.string->size;
    if (call->variant & LEFT)
        from = skip(call, from, to, chars, true);
    if (call->variant & RIGHT)
        to = skip(call, to, from, chars, true);
    return substring(call, from, to);
}

static void split_at_spaces(const struct call *call, struct array *parts, size_t n_max)
{
    bool left = call->variant == LEFT;
    size_t size = call->self.string->size, at = left ? 0 : size, end = size - at;
    while ((at = skip(call, at, end, NULL, true)) != end) {
        size_t next = parts->n == n_max ? end : skip(call, at, end, NULL, false);
        array_add(call->vm, parts, substring(call, MIN(at, next), MAX(at, next)));
        at = next;
    }
}

static const struct str *separator_arg(const struct call *call)
{
    if (!string_arg(call, 0)->size)
        vm_fail(call->vm, "the separator is empty");
    return string_arg(call, 0);
}

static void split_at_separator(const struct call *call, struct array *parts, size_t n_max)
{
    const struct str *str = call->self.string, *separator = separator_arg(call);
    bool left = call->variant == LEFT;
    size_t from = 0, to = str->size;
    while (parts->n < n_max) {
        ssize_t at = left ? str_find(call->vm, str, separator, from)
                          : str_find_last(call->vm, str, separator, to);
        if (at < 0)
            break;
        size_t after = at + separator->size;
        array_add(call->vm, parts, left ? substring(call, from, at) : substring(call, after, to));
        from = left ? after : from;
        to = left ? to : (size_t)at;
    }
    array_add(call->vm, parts, substring(call, from, to));
}

static struct value split(struct call *call)
{
    struct array *parts = array_new(call->vm, 0);
    size_t n_max = (size_t)builtin_int(call, 1, -1); /* Negative is unlimited. */
    (value_is_given(call->arg[0]) ? split_at_separator : split_at_spaces)(call, parts, n_max);
    return value_array(VALUE_LIST, call->variant == LEFT ? parts : array_reversed(call->vm, parts));
}

static struct value splitlines(struct call *call)
{
    const struct str *str = call->self.string;
    struct array *lines = array_new(call->vm, 0);
    size_t from = 0;
    for (size_t at = 0; at < str->size;) {
        size_t end = at;
        int32_t code = str_next(call->vm, str, &at);
        if (!unicode_is_line_break(code))
            continue;
        at += code == '\r' && at < str->size && str->bytes[at] == '\n';
        array_add(call->vm, lines, substring(call, from, value_truth(call->arg[0]) ? at : end));
        from = at;
    }
    if (from < str->size)
        array_add(call->vm, lines, substring(call, from, str->size));
    return value_array(VALUE_LIST, lines);
}

static struct value partition(struct call *call)
{
    const struct str *str = call->self.string, *separator = separator_arg(call);
    bool left = call->variant == LEFT;
    ssize_t at = left ? str_find(call->vm, str, separator, 0)
                      : str_find_last(call->vm, str, separator, str->size);
    size_t from = at >= 0 ? (size_t)at : left ? str->size : 0;
    size_t to = at >= 0 ? from + separator->size : from;
    struct value parts = array_pair(call->vm, substring(call, 0, from), substring(call, from, to));
    array_add(call->vm, parts.array, substring(call, to, str->size));
    return parts;
}

static struct value replace(struct call *call)
{
    struct vm *vm = call->vm;
    const struct str *str = call->self.string, *old = string_arg(call, 0);
    const struct str *new = inserted(call, call->arg[1]);
    struct str_builder out = {.vm = vm};
    size_t n_done = 0, from = 0;
    ssize_t at;
    for (size_t n = (size_t)builtin_int(call, 2, -1); n && (at = str_find(vm, str, old, from)) >= 0;
         n--) {
        str_add_part(&out, str, n_done, at);
        str_add(&out, new);
        from = n_done = at + old->size;
        if (!old->size && from == str->size)
            break;
        if (!old->size)
            str_next(vm, str, &from);
    }
    if (!n_done && !out.size)
        return call->self;
    str_add_part(&out, str, n_done, str->size);
    return value_string_like(call->self, str_finish(&out));
}

static struct value join(struct call *call)
{
    const struct array *items = value_items(call->vm, call->arg[0]);
    struct str_builder out = {.vm = call->vm};
    for (size_t i = 0; i < items->n; i++) {
        if (i)
            str_add(&out, call->self.string);
        str_add(&out, inserted(call, array_at(items, i)));
    }
    return value_string_like(call->self, str_finish(&out));
}

/* The part of the string between the arguments `start` and `end`. */
static struct str *search_range(const struct call *call)
{
    if (!value_is_given(call->arg[1]) && !value_is_given(call->arg[2]))
        return call->self.string;
    return access_slice(call->vm, call->self, call->arg[1], call->arg[2], ABSENT).string;
}

static bool has_affix(const struct call *call, const struct str *str, const struct str *affix)
{
    vm_charge_bytes(call->vm, affix->size);
    return affix->size <= str->size &&
           memcmp(str->bytes + (call->variant == LEFT ? 0 : str->size - affix->size), affix->bytes,
                  affix->size) == 0;
}

static struct value test_affix(struct call *call)
{
    const struct str *str = search_range(call);
    if (call->arg[0].type != VALUE_TUPLE)
        return value_bool(has_affix(call, str, string_arg(call, 0)));
    for (size_t i = 0; i < call->arg[0].array->n; i++)
        if (has_affix(call, str, value_as_string(call->vm, array_at(call->arg[0].array, i))))
            return value_bool(true);
    return value_bool(false);
}

static struct value remove_affix(struct call *call)
{
    const struct str *str = call->self.string, *affix = string_arg(call, 0);
    if (!has_affix(call, str, affix))
        return call->self;
    return call->variant == LEFT ? substring(call, affix->size, str->size)
                                 : substring(call, 0, str->size - affix->size);
}

static struct value find(struct call *call)
{
    struct vm *vm = call->vm;
    const struct str *str = search_range(call), *needle = string_arg(call, 0),
                     *whole = call->self.string;
    ssize_t at = call->variant == LEFT ? str_find(vm, str, needle, 0)
                                       : str_find_last(vm, str, needle, str->size);
    if (at < 0)
        return value_int(-1);
    struct str before = {.bytes = whole->bytes, .size = str->bytes + at - whole->bytes};
    return value_int((int64_t)str_length(vm, &before));
}

static struct value find_or_fail(struct call *call)
{
    struct value index = find(call);
    if (index.integer < 0)
        vm_fail(call->vm, "the substring is not found");
    return index;
}

static struct value count(struct call *call)
{
    struct str *str = search_range(call), *needle = string_arg(call, 0);
    if (!needle->size)
        return value_int((int64_t)str_length(call->vm, str) + 1);
    int64_t n = 0;
    for (ssize_t at = 0; (at = str_find(call->vm, str, needle, at)) >= 0;
         at += (ssize_t)needle->size)
        n++;
    return value_int(n);
}

static int64_t count_missing(const struct call *call)
{
    int64_t width = value_as_int(call->vm, call->arg[0]);
    return MAX(width, 0) - (int64_t)str_length(call->vm, call->self.string);
}

/* The variant is the side that gets the padding. */
static struct value pad(struct call *call)
{
    struct str *fill =
        value_is_given(call->arg[1]) ? string_arg(call, 1) : str_new(call->vm, " ", 1, false);
    if (str_length(call->vm, fill) != 1)
        vm_fail(call->vm, "the fill must be one character");
    int64_t n = count_missing(call), n_left = call->variant == LEFT ? n : 0;
    if (call->variant == BOTH && n > 0)
        n_left = n / 2 + (n & call->arg[0].integer & 1);
    struct str_builder out = {.vm = call->vm};
    str_add_repeated(&out, fill, n_left);
    str_add(&out, call->self.string);
    str_add_repeated(&out, fill, n - n_left);
    return value_string_like(call->self, str_finish(&out));
}

static struct value zfill(struct call *call)
{
    const struct str *str = call->self.string;
    size_t n_signs = str->size && (str->bytes[0] == '-' || str->bytes[0] == '+');
    struct str_builder out = {.vm = call->vm};
    str_add_part(&out, str, 0, n_signs);
    str_add_repeated(&out, str_new(call->vm, "0", 1, false), count_missing(call));
    str_add_part(&out, str, n_signs, str->size);
    return value_string_like(call->self, str_finish(&out));
}

static struct value format(struct call *call)
{
    return format_braces(call->vm, call->self, &call->rest);
}

static struct value format_map(struct call *call)
{
    return format_braces(call->vm, call->self,
                         &(struct args){.named = value_as_dict(call->vm, call->arg[0])});
}

enum class { ALNUM, ALPHA, DECIMAL, NUMERIC, SPACE, LOWER, UPPER };

static size_t count_class(const struct call *call, enum class class)
{
    static bool (*const belongs[])(int32_t) = {
        [ALNUM] = unicode_is_alnum,     [ALPHA] = unicode_is_alpha, [DECIMAL] = unicode_is_decimal,
        [NUMERIC] = unicode_is_numeric, [SPACE] = unicode_is_space, [LOWER] = unicode_is_lower,
        [UPPER] = unicode_is_upper,
    };
    size_t n = 0;
    for (size_t at = 0; at < call->self.string->size;)
        n += belongs[class](str_next(call->vm, call->self.string, &at));
    return n;
}

static struct value is_all(struct call *call)
{
    size_t n = count_class(call, call->variant);
    return value_bool(n && n == str_length(call->vm, call->self.string));
}

static struct value is_case(struct call *call)
{
    return value_bool(count_class(call, call->variant) &&
                      !count_class(call, call->variant == LOWER ? UPPER : LOWER));
}

static struct value is_ascii(struct call *call)
{
    return value_bool(str_length(call->vm, call->self.string) == call->self.string->size);
}

const struct builtin method_string_table[] = {
    {"capitalize", change_case, "", CASE_CAPITALIZE},
    {"casefold", change_case, "", CASE_FOLD},
    {"center", pad, "width fillchar?", BOTH},
    {"count", count, "sub start? end?", 0},
    {"endswith", test_affix, "suffix start? end?", RIGHT},
    {"find", find, "sub start? end?", LEFT},
    {"format", format, "*", 0},
    {"format_map", format_map, "mapping", 0},
    {"index", find_or_fail, "sub start? end?", LEFT},
    {"isalnum", is_all, "", ALNUM},
    {"isalpha", is_all, "", ALPHA},
    {"isascii", is_ascii, "", 0},
    {"isdecimal", is_all, "", DECIMAL},
    {"isdigit", is_all, "", DECIMAL},
    {"islower", is_case, "", LOWER},
    {"isnumeric", is_all, "", NUMERIC},
    {"isspace", is_all, "", SPACE},
    {"isupper", is_case, "", UPPER},
    {"join", join, "iterable", 0},
    {"ljust", pad, "width fillchar?", RIGHT},
    {"lower", change_case, "", CASE_LOWER},
    {"lstrip", strip, "chars?", LEFT},
    {"partition", partition, "sep", LEFT},
    {"removeprefix", remove_affix, "prefix", LEFT},
    {"removesuffix", remove_affix, "suffix", RIGHT},
    {"replace", replace, "old new count?", 0},
    {"rfind", find, "sub start? end?", RIGHT},
    {"rindex", find_or_fail, "sub start? end?", RIGHT},
    {"rjust", pad, "width fillchar?", LEFT},
    {"rpartition", partition, "sep", RIGHT},
    {"rsplit", split, "sep? maxsplit?", RIGHT},
    {"rstrip", strip, "chars?", RIGHT},
    {"split", split, "sep? maxsplit?", LEFT},
    {"splitlines", splitlines, "keepends?", 0},
    {"startswith", test_affix, "prefix start? end?", LEFT},
    {"strip", strip, "chars?", BOTH},
    {"swapcase", change_case, "", CASE_SWAP},
    {"title", change_case, "", CASE_TITLE},
    {"upper", change_case, "", CASE_UPPER},
    {"zfill", zfill, "width", 0},
    {0},
};
