/* The filters that produce text. Most accept any value, and convert it as str() does. */
#include "libkv/jinja/access.h"
#include "libkv/jinja/format.h"
#include "libkv/jinja/repr.h"
#include "libkv/jinja/unicode.h"

static struct value as_text(struct vm *vm, struct value value)
{
    return value_string_like(value, repr_str(vm, value));
}

static struct value as_plain_text(struct vm *vm, struct value value)
{
    return value_string(repr_str(vm, value));
}

static struct value string(struct call *call)
{
    return as_text(call->vm, call->self);
}

static struct value safe(struct call *call)
{
    struct value text = string(call);
    text.markup = true;
    return text;
}

static struct value escape(struct call *call)
{
    return repr_escape(call->vm, call->self);
}

static struct value forceescape(struct call *call)
{
    return repr_escape(call->vm, as_plain_text(call->vm, call->self));
}

static struct value change_case(struct call *call)
{
    struct str *changed = unicode_change_case(call->vm, string(call).string, call->variant);
    return call->variant == CASE_TITLE_JINJA ? value_string(changed)
                                             : value_string_like(call->self, changed);
}

static struct value trim(struct call *call)
{
    return builtin_call_method(call->vm, string(call), "strip", 1, call->arg);
}

static struct value center(struct call *call)
{
    struct value width = value_or(call->arg[0], value_int(80));
    return builtin_call_method(call->vm, string(call), "center", 1, &width);
}

static struct value replace(struct call *call)
{
    struct vm *vm = call->vm;
    struct value args[] = {as_plain_text(vm, call->arg[0]), as_plain_text(vm, call->arg[1]),
                           call->arg[2]};
    return builtin_call_method(vm, as_plain_text(vm, call->self), "replace", 3, args);
}

static struct value format(struct call *call)
{
    struct vm *vm = call->vm;
    if (call->rest.named && call->rest.n)
        vm_fail(vm, "'format' takes positional or keyword arguments, not both");
    if (call->rest.named) {
        struct dict *named = dict_new(vm);
        dict_update(vm, named, call->rest.named);
        return format_percent(vm, string(call), value_dict(named));
    }
    return format_percent(vm, string(call), array_tuple(vm, call->rest.values, call->rest.n));
}

static struct value join(struct call *call)
{
    struct vm *vm = call->vm;
    const struct array *items = value_items(vm, call->self);
    const struct str *separator = repr_str(vm, value_or(call->arg[0], UNDEFINED));
    struct str_builder out = {.vm = vm};
    for (size_t i = 0; i < items->n; i++) {
        if (i)
            str_add(&out, separator);
        str_add(&out, repr_str(vm, access_path(vm, array_at(items, i), call->arg[1])));
    }
    return value_string(str_finish(&out));
}

/* An indentation is a string, or a number of spaces. */
static struct str *indentation(struct vm *vm, struct value width)
{
    if (width.type == VALUE_STRING)
        return width.string;
    struct str_builder out = {.vm = vm};
    str_add_repeated(&out, str_new(vm, " ", 1, !width.untrusted), value_as_int(vm, width));
    return str_finish(&out);
}

static struct value indent(struct call *call)
{
    struct vm *vm = call->vm;
    const struct str *margin = indentation(vm, value_or(call->arg[0], value_int(4)));
    const struct str *str = value_as_string(vm, call->self);
    bool blank = value_truth(call->arg[2]), pending = false;
    struct str_builder out = {.vm = vm};
    str_add_repeated(&out, margin, value_truth(call->arg[1]));

    for (size_t at = 0; at < str->size;) {
        size_t from = at;
        int32_t code = str_next(vm, str, &at);
        if (!unicode_is_line_break(code)) {
            str_add_repeated(&out, margin, pending);
            str_add_part(&out, str, from, at);
            pending = false;
        } else if (code != '\r' || (at < str->size && str->bytes[at] != '\n')) {
            /*
             * Jinja appends "\n" before splitting lines, so a final "\r" is dropped as in "\r\n".
             */
            str_add_char(&out, '\n', str_trusted_at(str, from));
            str_add_repeated(&out, margin, blank);
            pending = !blank;
        }
    }
    return value_string_like(call->self, str_finish(&out));
}

static struct value truncate_text(struct call *call)
{
    struct vm *vm = call->vm;
    struct value end = value_or(call->arg[2], value_string(str_literal(vm, "...")));
    int64_t length = builtin_int(call, 0, 255), leeway = builtin_int(call, 3, 5);
    int64_t n_end = (int64_t)str_length(vm, value_as_string(vm, end));
    if (length < n_end || leeway < 0)
        vm_fail(vm, "'truncate' needs a length that holds its ending, and no negative leeway");
    if ((int64_t)value_length(vm, call->self) - leeway <= length)
        return call->self;

    struct str *str = value_as_string(vm, call->self);
    size_t size = str_offset(vm, str, length - n_end);
    ssize_t space =
        value_truth(call->arg[1]) ? -1 : str_find_last(vm, str, str_literal(vm, " "), size);
    struct str *kept = str_sub(vm, str, 0, space < 0 ? size : (size_t)space);
    return value_string_like(call->self, str_concat(vm, kept, end.string));
}

static struct value wordcount(struct call *call)
{
    const struct str *str = string(call).string;
    int64_t n = 0;
    bool in_word = false;
    for (size_t at = 0; at < str->size;) {
        int32_t code = str_next(call->vm, str, &at);
        bool letter = code == '_' || unicode_is_alnum(code);
        n += letter && !in_word;
        in_word = letter;
    }
    return value_int(n);
}

/* transformers' tojson, which is json.dumps. Unlike Jinja's own, it does not escape HTML. */
static struct value tojson(struct call *call)
{
    struct vm *vm = call->vm;
    struct repr_json_style style = {
        .ensure_ascii = value_truth(call->arg[0]),
        .indent = value_is_given(call->arg[1]) ? indentation(vm, call->arg[1]) : NULL,
        .sort_keys = value_truth(call->arg[3]),
    };
    if (value_is_given(call->arg[2])) {
        const struct array *separators = value_items(vm, call->arg[2]);
        if (separators->n != 2)
            vm_fail(vm, "'tojson' needs two separators, not %zu", separators->n);
        style.comma = value_as_string(vm, array_at(separators, 0));
        style.colon = value_as_string(vm, array_at(separators, 1));
    } else {
        style.comma = str_new(vm, ", ", style.indent ? 1 : 2, false);
        style.colon = str_new(vm, ": ", 2, false);
    }
    struct str_builder out = {.vm = vm};
    repr_add_json(&out, call->self, &style);
    return value_string(str_finish(&out));
}

const struct builtin filter_text_table[] = {
    {"capitalize", change_case, "", CASE_CAPITALIZE},
    {"center", center, "width?", 0},
    {"e", escape, "", 0},
    {"escape", escape, "", 0},
    {"forceescape", forceescape, "", 0},
    {"format", format, "*", 0},
    {"indent", indent, "width? first? blank?", 0},
    {"join", join, "d? attribute?", 0},
    {"lower", change_case, "", CASE_LOWER},
    {"replace", replace, "old new count?", 0},
    {"safe", safe, "", 0},
    {"string", string, "", 0},
    {"title", change_case, "", CASE_TITLE_JINJA},
    {"tojson", tojson, "ensure_ascii? indent? separators? sort_keys?", 0},
    {"trim", trim, "chars?", 0},
    {"truncate", truncate_text, "length? killwords? end? leeway?", 0},
    {"upper", change_case, "", CASE_UPPER},
    {"wordcount", wordcount, "", 0},
    {0},
};
