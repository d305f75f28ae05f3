/* UTF-8 as the Unicode standard defines it: no overlong forms, no surrogates. NUL is text. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UTF8_REPLACEMENT "\xef\xbf\xbd"

enum { UTF8_INVALID = -1, UTF8_INCOMPLETE = -2 };

/*
 * Reads one character from `size` > 0 bytes and returns how many it took. *code is the character,
 * UTF8_INVALID for bytes that one U+FFFD should replace, or UTF8_INCOMPLETE if more could mend
 * them.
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
