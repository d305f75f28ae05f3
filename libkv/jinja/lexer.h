/* Splits a template into tokens. Applies whitespace control, trim_blocks and lstrip_blocks. */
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
    struct str *lexeme;
    struct value value; /* of a literal */
};

/* Returns an array that ends with TOKEN_END. `source` must be valid UTF-8, and is copied. */
const struct token *lexer_split(struct vm *vm, const char *source, size_t size);
