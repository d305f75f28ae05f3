/* Python's character classes and case mappings. In the interpreter, only this uses utf8proc. */
#pragma once

#include "libkv/jinja/str.h"

bool unicode_is_space(int32_t code);
bool unicode_is_line_break(int32_t code);
bool unicode_is_alpha(int32_t code);
bool unicode_is_decimal(int32_t code);
bool unicode_is_numeric(int32_t code);
bool unicode_is_alnum(int32_t code);
bool unicode_is_printable(int32_t code);
bool unicode_is_upper(int32_t code);
bool unicode_is_lower(int32_t code);

enum unicode_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_FOLD,
    CASE_SWAP,
    CASE_CAPITALIZE,
    CASE_TITLE,       /* Python's: a word is a run of cased letters */
    CASE_TITLE_JINJA, /* Jinja's: a word starts after a space, a hyphen or an opening bracket */
};

/* Each output character has the origin of the input character that it came from. */
struct str *unicode_change_case(struct vm *vm, const struct str *str, enum unicode_case style);
