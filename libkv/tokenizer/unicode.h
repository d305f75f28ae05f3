/* Character properties and the Unicode normal forms. In the tokenizer, only this uses utf8proc. */
#pragma once

#include "libkv/tokenizer/span.h"

/* Flags that select a normal form: 0 is NFD, COMPOSED is NFC, COMPATIBLE is NFKD, both are NFKC. */
enum unicode_form { UNICODE_COMPOSED = 1, UNICODE_COMPATIBLE = 2 };

/* The first offset from `start` on that is not white space, or `end`. */
size_t unicode_skip_space(const char *text, size_t start, size_t end);

/* Where the white space before `end` begins, looking no further back than `start`. */
size_t unicode_skip_space_back(const char *text, size_t start, size_t end);

/* Whether a letter, mark, digit or connector touches [start, end) of `text` on either side. */
bool unicode_touches_word(const struct span *text, size_t start, size_t end);

/* Both functions append to `out`, carry each byte's origin along, and take linear time. */
void unicode_lowercase(const struct span *text, struct prompt *out);
void unicode_normalize(const struct span *text, enum unicode_form form, struct prompt *out);
