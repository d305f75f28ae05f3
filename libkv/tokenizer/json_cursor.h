/*
 * A pull parser over JSON text, for the vocabulary and the merges of tokenizer.json.
 *
 * A json-c tree of those two tables would take ten times the file's size, and would truncate a key
 * at a NUL. json_cursor_open validates the whole document once; the other functions rely on that
 * validation and cannot fail.
 */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"
#include "common/base/error.h"

/* Between calls, `at` is at the first byte of a value, or at whatever follows one. */
struct json_cursor {
    const char *at;
};

/*
 * Validates `text`, which must be UTF-8 with a NUL after it, and points `root` at the top-level
 * value. Errors give the line and column.
 */
int json_cursor_open(const char *text, size_t size, struct json_cursor *root, struct error *error);

/*
 * json_cursor_enter moves from the start of an array or object to its first item, and
 * json_cursor_next from the end of an item to the next item. If there is no such item, they move
 * past the closing bracket and return false.
 */
bool json_cursor_enter(struct json_cursor *cursor);
bool json_cursor_next(struct json_cursor *cursor);

/* Appends a string's unescaped bytes and moves past it. After a key, moves on to the value. */
void json_cursor_read_string(struct json_cursor *cursor, struct buf *out);

/* Reads an integer from 0 to 2^31 - 1. For any other value, returns -1 and does not move. */
int32_t json_cursor_read_id(struct json_cursor *cursor);

/* Moves past a value. Returns its number of items if it is an array or object, and otherwise 0. */
size_t json_cursor_skip(struct json_cursor *cursor);
