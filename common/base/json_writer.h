/*
 * The JSON writer. It appends values to a buffer one at a time, so large output needs no tree, and
 * it also writes json-c trees.
 *
 * `key` names the value inside an object, and is NULL inside an array and at the top level. The
 * writer adds the commas. Prompts, stored sessions and their digests depend on the exact bytes of
 * each layout.
 */
#pragma once

#include <json-c/json.h>

#include "common/base/buf.h"
#include "common/base/error.h"

enum json_layout {
    /* {"a":[1,2]} for output. U+0080 to U+009F are escaped, since terminals obey some of them. */
    JSON_COMPACT,
    /* {"a":[1,2]} for storage, with only the escapes that JSON requires. */
    JSON_MINIMAL,
    /* {"a": [1, 2]} as Python's json.dumps(ensure_ascii=False), which models were trained on. */
    JSON_PYTHON,
    /* JSON_PYTHON with each item on a new line, indented by one space per level. */
    JSON_INDENTED,
    /* { "a": [ 1, 2 ] } with "/" escaped, for quoting a value in an error message. */
    JSON_SPACED,
};

/* A zeroed writer is empty and compact. The layout may change between values. */
struct json_writer {
    struct buf text; /* the caller may send and truncate it at any point */
    enum json_layout layout;
    int depth;      /* open objects and arrays */
    bool has_items; /* the innermost level has a value, so the next needs a comma */
};

/* Leaves a zeroed writer. */
void json_writer_free(struct json_writer *writer);

void json_begin_object(struct json_writer *writer, const char *key);
void json_end_object(struct json_writer *writer);
void json_begin_array(struct json_writer *writer, const char *key);
void json_end_array(struct json_writer *writer);

void json_write_null(struct json_writer *writer, const char *key);
void json_write_bool(struct json_writer *writer, const char *key, bool value);
void json_write_int(struct json_writer *writer, const char *key, int64_t value);

/* A finite number, with float32's 9 digits, and always a decimal point or an exponent. */
void json_write_float(struct json_writer *writer, const char *key, double value);

/* Bytes that are not UTF-8 become U+FFFD. A NULL string is written as null. */
void json_write_text(struct json_writer *writer, const char *key, const char *text, size_t size);
void json_write_string(struct json_writer *writer, const char *key, const char *text);

/* Copies a value that is already JSON text. */
void json_write_raw(struct json_writer *writer, const char *key, const char *text, size_t size);

/*
 * Writes an array of the values that `items`, another writer, has collected. For JSON_INDENTED,
 * start `items` at the depth that its values will have.
 */
void json_write_items(struct json_writer *writer, const char *key, const struct json_writer *items);

/*
 * A tree's strings are taken to be UTF-8. A parsed double keeps its source spelling, except in
 * JSON_PYTHON and JSON_INDENTED, which write the fewest digits that read back as the same number.
 */
void json_write_tree(struct json_writer *writer, const char *key, struct json_object *value);

/* Shorthands for one whole tree. The caller frees the string. */
void json_append(struct buf *out, struct json_object *value, enum json_layout layout);
char *json_to_string(struct json_object *value, enum json_layout layout);

/* The tree in JSON_SPACED, cut to what an error message can hold: use json_quote(value).text. */
struct json_quote {
    char text[sizeof(struct error)];
};
struct json_quote json_quote(struct json_object *value);

/* A double that every layout writes with the fewest digits that read back as the same number. */
struct json_object *json_new_double(double value);
