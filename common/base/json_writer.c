#include "common/base/json_writer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/base/encoding.h"
#include "common/base/utf8.h"

enum { NUMBER_BYTES = 32 };

static const struct layout {
    const char *comma, *colon;
    const char *padding; /* inside brackets */
    bool escapes_c1, escapes_slash, shortens_doubles, breaks_lines;
} layouts[] = {
    [JSON_COMPACT] = {",", ":", "", .escapes_c1 = true},
    [JSON_MINIMAL] = {",", ":", .padding = ""},
    [JSON_PYTHON] = {", ", ": ", "", .shortens_doubles = true},
    [JSON_INDENTED] = {",", ": ", "", .shortens_doubles = true, .breaks_lines = true},
    [JSON_SPACED] = {", ", ": ", " ", .escapes_slash = true},
};

void json_writer_free(struct json_writer *writer)
{
    buf_free(&writer->text);
    *writer = (struct json_writer){0};
}

static void add_escape(struct buf *out, unsigned char code)
{
    static const char codes[] = "\"\\/\b\f\n\r\t", letters[] = "\"\\/bfnrt";
    const char *known = memchr(codes, code, sizeof codes - 1);
    if (known)
        buf_add(out, (char[]){'\\', letters[known - codes]}, 2);
    else
        buf_printf(out, "\\u%04x", code);
}

static void add_quoted(struct json_writer *writer, const char *text, size_t size)
{
    const struct layout *layout = &layouts[writer->layout];
    const unsigned char *bytes = (const unsigned char *)text;
    size_t n_copied = 0;
    buf_add(&writer->text, "\"", 1);
    for (size_t at = 0; at < size; at++) {
        unsigned char byte = bytes[at];
        /* The C1 controls are C2 80 to C2 9F in UTF-8, so the second byte is the code point. */
        bool is_c1 =
            byte == 0xc2 && layout->escapes_c1 && at + 1 < size && (bytes[at + 1] & 0xe0) == 0x80;
        if (byte >= ' ' && byte != '"' && byte != '\\' && !is_c1 &&
            !(byte == '/' && layout->escapes_slash))
            continue;
        buf_add(&writer->text, text + n_copied, at - n_copied);
        at += is_c1;
        add_escape(&writer->text, bytes[at]);
        n_copied = at + 1;
    }
    buf_add(&writer->text, text + n_copied, size - n_copied);
    buf_add(&writer->text, "\"", 1);
}

/* Writes what comes before a value: the comma, any white space, and the key. */
static void start_value(struct json_writer *writer, const char *key)
{
    const struct layout *layout = &layouts[writer->layout];
    if (writer->has_items || writer->depth > 0)
        buf_add_string(&writer->text, writer->has_items ? layout->comma : layout->padding);
    if (layout->breaks_lines && writer->depth > 0)
        buf_printf(&writer->text, "\n%*s", writer->depth, "");
    if (key) {
        add_quoted(writer, key, strlen(key));
        buf_add_string(&writer->text, layout->colon);
    }
    writer->has_items = true;
}

void json_write_raw(struct json_writer *writer, const char *key, const char *text, size_t size)
{
    start_value(writer, key);
    buf_add(&writer->text, text, size);
}

static void write_word(struct json_writer *writer, const char *key, const char *word)
{
    json_write_raw(writer, key, word, strlen(word));
}

static void begin(struct json_writer *writer, const char *key, const char *bracket)
{
    write_word(writer, key, bracket);
    writer->depth++;
    writer->has_items = false;
}

static void end(struct json_writer *writer, const char *bracket)
{
    buf_add_string(&writer->text, layouts[writer->layout].padding);
    buf_add_string(&writer->text, bracket);
    writer->depth--;
    writer->has_items = true;
}

void json_begin_object(struct json_writer *writer, const char *key)
{
    begin(writer, key, "{");
}

void json_end_object(struct json_writer *writer)
{
    end(writer, "}");
}

void json_begin_array(struct json_writer *writer, const char *key)
{
    begin(writer, key, "[");
}

void json_end_array(struct json_writer *writer)
{
    end(writer, "]");
}

void json_write_null(struct json_writer *writer, const char *key)
{
    write_word(writer, key, "null");
}

void json_write_bool(struct json_writer *writer, const char *key, bool value)
{
    write_word(writer, key, value ? "true" : "false");
}

void json_write_int(struct json_writer *writer, const char *key, int64_t value)
{
    char text[NUMBER_BYTES];
    snprintf(text, sizeof text, "%" PRId64, value);
    write_word(writer, key, text);
}

/* Adds ".0" to a whole number, so that it reads back as a double. The "n" is for nan and inf. */
static void format_real(char text[static NUMBER_BYTES], double value, int n_digits)
{
    int size = snprintf(text, NUMBER_BYTES, "%.*g", n_digits, value);
    if (!strpbrk(text, ".en"))
        snprintf(text + size, NUMBER_BYTES - size, ".0");
}

static void format_shortest(char text[static NUMBER_BYTES], double value)
{
    for (int n_digits = 15; n_digits <= 17; n_digits++) {
        format_real(text, value, n_digits);
        if (strtod(text, NULL) == value)
            break;
    }
}

void json_write_float(struct json_writer *writer, const char *key, double value)
{
    char text[NUMBER_BYTES];
    format_real(text, value, 9);
    write_word(writer, key, text);
}

void json_write_text(struct json_writer *writer, const char *key, const char *text, size_t size)
{
    CLEANUP(buf_free) struct buf repaired = {0};
    if (utf8_valid_prefix(text, size) < size) {
        buf_add(&repaired, text, size);
        encoding_sanitize_utf8(&repaired);
        text = repaired.data;
        size = repaired.size;
    }
    start_value(writer, key);
    add_quoted(writer, text, size);
}

void json_write_string(struct json_writer *writer, const char *key, const char *text)
{
    if (text)
        json_write_text(writer, key, text, strlen(text));
    else
        json_write_null(writer, key);
}

void json_write_items(struct json_writer *writer, const char *key, const struct json_writer *items)
{
    json_begin_array(writer, key);
    buf_add(&writer->text, items->text.data, items->text.size);
    json_end_array(writer);
}

static void write_tree_number(struct json_writer *writer, const char *key,
                              struct json_object *value)
{
    char number[NUMBER_BYTES];
    const char *text = number;
    if (json_object_is_type(value, json_type_int) && json_object_get_int64(value) < 0)
        snprintf(number, sizeof number, "%" PRId64, json_object_get_int64(value));
    else if (json_object_is_type(value, json_type_int))
        snprintf(number, sizeof number, "%" PRIu64, json_object_get_uint64(value));
    else if (layouts[writer->layout].shortens_doubles)
        format_shortest(number, json_object_get_double(value));
    else /* Only json-c knows a double's source spelling. */
        text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN);
    write_word(writer, key, text);
}

void json_write_tree(struct json_writer *writer, const char *key, struct json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_null:
        json_write_null(writer, key);
        break;
    case json_type_boolean:
        json_write_bool(writer, key, json_object_get_boolean(value));
        break;
    case json_type_int:
    case json_type_double:
        write_tree_number(writer, key, value);
        break;
    case json_type_string:
        start_value(writer, key);
        add_quoted(writer, json_object_get_string(value), json_object_get_string_len(value));
        break;
    case json_type_array:
        json_begin_array(writer, key);
        for (size_t i = 0; i < json_object_array_length(value); i++)
            json_write_tree(writer, NULL, json_object_array_get_idx(value, i));
        json_end_array(writer);
        break;
    case json_type_object:
        json_begin_object(writer, key);
        json_object_object_foreach (value, name, member)
            json_write_tree(writer, name, member);
        json_end_object(writer);
        break;
    }
}

void json_append(struct buf *out, struct json_object *value, enum json_layout layout)
{
    struct json_writer writer = {.text = *out, .layout = layout};
    json_write_tree(&writer, NULL, value);
    *out = writer.text;
}

char *json_to_string(struct json_object *value, enum json_layout layout)
{
    struct buf text = {0};
    json_append(&text, value, layout);
    return text.data;
}

struct json_quote json_quote(struct json_object *value)
{
    CLEANUP(freep) char *text = json_to_string(value, JSON_SPACED);
    struct json_quote quote;
    snprintf(quote.text, sizeof quote.text, "%s", text);
    return quote;
}

struct json_object *json_new_double(double value)
{
    char text[NUMBER_BYTES];
    format_shortest(text, value);
    return json_object_new_double_s(value, text);
}
