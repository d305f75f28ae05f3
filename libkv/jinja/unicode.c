#include "libkv/jinja/unicode.h"

#include <utf8proc.h>

enum {
    SHARP_S = 0xdf,
    CAPITAL_DOTTED_I = 0x130,
    CAPITAL_SIGMA = 0x3a3,
    FINAL_SIGMA = 0x3c2,
    CAPITAL_SHARP_S = 0x1e9e,
};

static bool in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category >= first && category <= last;
}

bool unicode_is_line_break(int32_t code)
{
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

bool unicode_is_space(int32_t code)
{
    return code == '\t' || code == 0x1f || unicode_is_line_break(code) ||
           utf8proc_category(code) == UTF8PROC_CATEGORY_ZS;
}

bool unicode_is_alpha(int32_t code)
{
    return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool unicode_is_decimal(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_ND;
}

bool unicode_is_numeric(int32_t code)
{
    return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool unicode_is_alnum(int32_t code)
{
    return unicode_is_alpha(code) || unicode_is_numeric(code);
}

bool unicode_is_printable(int32_t code)
{
    return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool unicode_is_upper(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_LU ||
           (category != UTF8PROC_CATEGORY_LT && utf8proc_tolower(code) != code);
}

bool unicode_is_lower(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_LL ||
           (category != UTF8PROC_CATEGORY_LT && utf8proc_toupper(code) != code);
}

static bool is_cased(int32_t code)
{
    return unicode_is_upper(code) || unicode_is_lower(code) ||
           utf8proc_category(code) == UTF8PROC_CATEGORY_LT;
}

/*
 * utf8proc's case mappings are one character to one. The characters that map to several ("ß" to
 * "SS") are those whose case folding has several, so such mappings are derived from the folding.
 */
static void add_mapped(struct str_builder *out, int32_t code, enum unicode_case style, bool trusted)
{
    int32_t folded[4] = {code};
    ssize_t n = utf8proc_decompose_char(code, folded, ARRAY_SIZE(folded), UTF8PROC_CASEFOLD, NULL);
    int32_t simple = style == CASE_LOWER   ? utf8proc_tolower(code)
                     : style == CASE_UPPER ? utf8proc_toupper(code)
                                           : utf8proc_totitle(code);
    bool expands = n > 1 && code != CAPITAL_SHARP_S;
    if (style == CASE_LOWER || code == CAPITAL_DOTTED_I)
        expands = style == CASE_LOWER && code == CAPITAL_DOTTED_I;
    else if (style == CASE_TITLE && code != SHARP_S)
        expands &= utf8proc_category(simple) != UTF8PROC_CATEGORY_LT;

    if (!expands && style != CASE_FOLD) {
        str_add_char(out, simple, trusted);
        return;
    }
    for (ssize_t i = 0; i < MIN(n, (ssize_t)ARRAY_SIZE(folded)); i++) {
        bool raise = style == CASE_UPPER || (style == CASE_TITLE && i == 0);
        str_add_char(out, raise ? utf8proc_toupper(folded[i]) : folded[i], trusted);
    }
}

/* The mapping that `style` applies to `code`. `previous` is the character before, or -1. */
static enum unicode_case mapping_for(enum unicode_case style, int32_t previous, int32_t code)
{
    switch (style) {
    case CASE_SWAP:
        return unicode_is_upper(code) ? CASE_LOWER : CASE_UPPER;
    case CASE_CAPITALIZE:
        return previous < 0 ? CASE_TITLE : CASE_LOWER;
    case CASE_TITLE:
        return previous >= 0 && is_cased(previous) ? CASE_LOWER : CASE_TITLE;
    case CASE_TITLE_JINJA:
        if (previous < 0 || unicode_is_space(previous))
            return CASE_UPPER;
        return previous && previous < 0x80 && strchr("-({[<", previous) ? CASE_UPPER : CASE_LOWER;
    default:
        return style;
    }
}

struct str *unicode_change_case(struct vm *vm, const struct str *str, enum unicode_case style)
{
    struct str_builder out = {.vm = vm};
    int32_t previous = -1;
    for (size_t at = 0; at < str->size;) {
        bool trusted = str_trusted_at(str, at);
        int32_t code = str_next(vm, str, &at);
        enum unicode_case mapping = mapping_for(style, previous, code);
        bool final = code == CAPITAL_SIGMA && mapping == CASE_LOWER && previous >= 0 &&
                     is_cased(previous) &&
                     (at == str->size || !is_cased(str_next(vm, str, &(size_t){at})));
        add_mapped(&out, final ? FINAL_SIGMA : code, mapping, trusted);
        previous = code;
    }
    return str_finish(&out);
}
