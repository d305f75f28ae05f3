/*
 * A cursor over JSON text, for the vocabulary and the merges.
 *
 * json-c would spend ten times the file's size on them, and cut a token's spelling at a NUL. So a
 * document is checked once by skim_check; the other functions rely on that, and cannot fail.
 */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"
#include "common/base/error.h"

/* Between calls, `at` is at the first byte of a value, or at whatever follows one. */
struct skim {
    const char *at;
};

/* `text` is valid UTF-8, with a NUL after it. Errors give the line and column. */
int skim_check(const char *text, size_t size, struct skim *root, struct error *error);

/* At an array or object, or after one of its items: moves to the next item, or past the end. */
bool skim_first(struct skim *skim);
bool skim_next(struct skim *skim);

/* Appends a string's bytes and moves on. A key is a string too: after it comes its value. */
void skim_string(struct skim *skim, struct buf *out);

/* Reads a whole number from 0 to 2^31 - 1. For anything else it gives -1 and does not move. */
int32_t skim_index(struct skim *skim);

/* Moves past a value, and returns how many items it has itself. */
size_t skim_skip(struct skim *skim);
