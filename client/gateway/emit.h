/*
 * Writes compact JSON straight into a buffer, where a long reply's logprobs take a twentieth of the
 * memory that a tree would. `key` is a literal, or NULL in an array and at the top. Commas see to
 * themselves.
 */
#pragma once

#include "client/lib/kvclient.h"

#include "common/base/buf.h"
#include "common/base/json.h"

void emit_object(struct buf *out, const char *key);
void emit_end_object(struct buf *out);
void emit_array(struct buf *out, const char *key);
void emit_end_array(struct buf *out);

void emit_null(struct buf *out, const char *key);
void emit_bool(struct buf *out, const char *key, bool value);
void emit_int(struct buf *out, const char *key, int64_t value);

/* With the digits of a float, and always a point or an exponent. It must be finite. */
void emit_number(struct buf *out, const char *key, double value);

/* Bytes that are not UTF-8 become U+FFFD. */
void emit_text(struct buf *out, const char *key, const char *text, size_t size);

/* NULL is null. */
void emit_string(struct buf *out, const char *key, const char *text);

/* A string or binary data, as text. Anything else is "". */
void emit_value(struct buf *out, const char *key, const kvc_value *value);

/* An array of what has been emitted into another buffer. */
void emit_items(struct buf *out, const char *key, const struct buf *items);

/* A key that is not a literal, for the next value. */
void emit_key(struct buf *out, const char *key);
