/* Strict UTF-8: no overlong forms and no surrogates. NUL is an ordinary character. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UTF8_REPLACEMENT "\xef\xbf\xbd"

enum { UTF8_INVALID = -1, UTF8_INCOMPLETE = -2 };

/*
 * Decodes one character from `size` > 0 bytes, and returns the bytes consumed. *code is the code
 * point, UTF8_INVALID for a sequence that one U+FFFD should replace, or UTF8_INCOMPLETE for a valid
 * start that needs more bytes.
 */
size_t utf8_decode(const char *text, size_t size, int32_t *code);

/* Writes a Unicode scalar value and returns its size. */
size_t utf8_encode(int32_t code, char out[static 4]);

/* The offset of the first byte that is not part of a whole character, or `size`. */
size_t utf8_valid_prefix(const char *text, size_t size);

static inline bool utf8_is_continuation(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}
