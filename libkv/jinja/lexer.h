/* A template's source to tokens, with Jinja's whitespace control, trim_blocks and lstrip_blocks. */
#pragma once

#include "libkv/jinja/value.h"

enum token_kind {
    TOKEN_END,
    TOKEN_TEXT,
    TOKEN_NAME,
    TOKEN_LITERAL,
    TOKEN_SYMBOL, /* an operator, or one of {{ }} {% %} */
};

struct token {
    enum token_kind kind;
    int line;
    struct str *spelling;
    struct value value; /* of a literal */
};

/* The last token is TOKEN_END. They do not borrow from `source`, which is valid UTF-8. */
const struct token *lexer_split(struct vm *vm, const char *source, size_t size);
