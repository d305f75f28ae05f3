#include "common/base/json.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/utf8.h"

enum { JSON_FILE_MAX = 256 << 20 };

int json_syntax_error(const char *text, size_t offset, const char *cause, struct error *error)
{
    size_t line = 1, column = 1;
    for (size_t i = 0; i < offset; i++) {
        line += text[i] == '\n';
        column = text[i] == '\n' ? 1 : column + 1;
    }
    return error_set(error, EINVAL, "invalid JSON at line %zu, column %zu: %s", line, column,
                     cause);
}

/* The value of the escape \uXXXX at this offset, or -1. */
static long escape_at(const char *text, size_t size, size_t at)
{
    char digits[5] = {0}, *end;
    if (at + 6 > size || text[at] != '\\' || text[at + 1] != 'u')
        return -1;
    long value = strtol(memcpy(digits, text + at + 2, 4), &end, 16);
    return end == digits + 4 ? value : -1;
}

/*
 * Works around a json-c bug: it mistakes escaped characters such as U+1D800, whose low 16 bits look
 * like a surrogate, for lone surrogates. Copies the text to `out` with those escapes turned into
 * UTF-8, or leaves `out` empty if the text has none.
 */
static void unescape_lookalikes(const char *text, size_t size, struct buf *out)
{
    size_t n_copied = 0;
    for (const char *found = text;
         found < text + size && (found = memchr(found, '\\', text + size - found)); found += 2) {
        size_t at = found - text;
        long high = escape_at(text, size, at) - 0xd800,
             low = escape_at(text, size, at + 6) - 0xdc00;
        if (high < 0 || high >= 0x400 || low < 0 || low >= 0x400 || (high & 0x3e) != 0x36)
            continue;
        buf_add(out, text + n_copied, at - n_copied);
        utf8_encode((int32_t)(0x10000 + (high << 10 | low)), buf_extend(out, 4));
        n_copied = at + 12;
    }
    if (n_copied)
        buf_add(out, text + n_copied, size - n_copied);
}

void json_parser_init(struct json_parser *parser, const struct json_limits *limits)
{
    assert(limits->max_bytes <= INT_MAX);
    *parser = (struct json_parser){json_tokener_new_ex(limits->max_depth),
                                   .max_bytes = limits->max_bytes};
    if (!parser->tokener)
        abort();
}

void json_parser_free(struct json_parser *parser)
{
    json_tokener_free(parser->tokener);
    json_object_put(parser->value);
}

enum json_status json_parser_feed(struct json_parser *parser, const char *text, size_t size)
{
    parser->value = json_tokener_parse_ex(parser->tokener, text, (int)MIN(size, INT_MAX));
    parser->n_bytes += json_tokener_get_parse_end(parser->tokener);
    enum json_tokener_error status = json_tokener_get_error(parser->tokener);
    if (status == json_tokener_continue)
        return parser->n_bytes > parser->max_bytes ? JSON_TOO_LONG : JSON_INCOMPLETE;
    if (status == json_tokener_success)
        return JSON_COMPLETE;
    parser->syntax_error = json_tokener_error_desc(status);
    return JSON_MALFORMED;
}

/*
 * An upper bound on the values below the root. json-c also accepts comments and single quotes,
 * which could hide values inside what looks like a string, so after either of those no string is
 * skipped.
 */
static int64_t count_values(const char *text, size_t size, const struct json_limits *limits)
{
    int64_t n = 0;
    bool skips_strings = !limits->counts_in_strings;
    for (size_t at = 0; at < size; at++) {
        char byte = text[at];
        n += byte == '{' ? 1 + limits->object_surcharge : byte == ',' || byte == '[';
        skips_strings &= byte != '/' && byte != '\'';
        if (byte == '"' && skips_strings)
            for (at++; at < size && text[at] != '"'; at++)
                at += text[at] == '\\';
    }
    return n;
}

static int check_keys(const char *text, size_t size, struct error *error)
{
    bool has_nul = false; /* in the latest string */
    for (size_t at = 0, n_quotes = 0; at < size; at += 1 + (text[at] == '\\')) {
        if (text[at] == '"' && n_quotes++ % 2 == 0)
            has_nul = false;
        has_nul |= escape_at(text, size, at) == 0;
        if (has_nul && text[at] == ':' && n_quotes % 2 == 0)
            return json_syntax_error(text, at, "a key holds a NUL", error);
    }
    return 0;
}

int json_parse_bounded(const char *text, size_t size, const struct json_limits *limits,
                       struct json_object **out, struct error *error)
{
    *out = NULL;
    if (size > limits->max_bytes)
        return error_set(error, EFBIG, "%zu bytes of JSON are too many", size);
    if (limits->n_values_left && (*limits->n_values_left -= count_values(text, size, limits)) < 0)
        return error_set(error, E2BIG, "the JSON text has too many values");
    int r = limits->refuses_nul_in_key ? check_keys(text, size, error) : 0;
    if (r < 0)
        return r;

    CLEANUP(buf_free) struct buf repaired = {0};
    unescape_lookalikes(text, size, &repaired);
    text = repaired.data ?: text;
    size = repaired.size ?: size;

    CLEANUP(json_parser_free) struct json_parser parser;
    json_parser_init(&parser, limits);
    enum json_status status = json_parser_feed(&parser, text, size);
    size_t end = parser.n_bytes;
    if (status == JSON_INCOMPLETE) /* A NUL tells json-c that the input is over. */
        status = json_parser_feed(&parser, "", 1);
    if (status != JSON_COMPLETE)
        return json_syntax_error(text, end, parser.syntax_error ?: "unexpected end of data", error);
    if (end < size)
        return json_syntax_error(text, end, "more follows the value", error);
    *out = TAKE(parser.value);
    return 0;
}

int json_parse(const char *text, size_t size, struct json_object **out, struct error *error)
{
    const struct json_limits limits = {
        .max_bytes = INT_MAX,
        .max_depth = JSON_DEPTH_MAX,
        .n_values_left = &(int64_t){JSON_VALUES_MAX},
        .object_surcharge = JSON_OBJECT_SURCHARGE,
    };
    return json_parse_bounded(text, size, &limits, out, error);
}

int json_parse_embedded(const char *text, size_t size, int64_t *n_values_left,
                        struct json_object **out, struct error *error)
{
    const struct json_limits limits = {
        .max_bytes = INT_MAX,
        .max_depth = JSON_DEPTH_MAX,
        .n_values_left = n_values_left,
        .counts_in_strings = true,
        .refuses_nul_in_key = true,
    };
    int r = json_parse_bounded(text, size, &limits, out, error);
    if (r == -E2BIG)
        error_format(error, "JSON text may hold %d commas and opening brackets in all",
                     JSON_EMBEDDED_VALUES_MAX);
    return r;
}

struct json_object *json_literal(const char *text)
{
    struct json_object *value;
    if (json_parse(text, strlen(text), &value, &(struct error){0}) < 0)
        abort();
    return value;
}

int json_load(const char *path, struct json_object **out, struct error *error)
{
    *out = NULL;
    CLEANUP(buf_free) struct buf text = {0};
    int r = file_read_text(path, JSON_FILE_MAX, &text, error);
    if (r < 0)
        return r;
    r = json_parse(buf_string(&text), text.size, out, error);
    return r < 0 ? error_wrap(error, r, "%s", path) : 0;
}

int json_load_object(const char *folder, const char *name, bool required, struct json_object **out,
                     struct error *error)
{
    CLEANUP(freep) char *path = xasprintf("%s/%s", folder, name);
    int r = json_load(path, out, error);
    if (r < 0)
        return r == -ENOENT && !required ? 0 : r;
    if (json_object_is_type(*out, json_type_object))
        return 0;
    json_object_put(TAKE(*out));
    return error_set(error, EINVAL, "%s does not hold a JSON object", path);
}

struct json_object *json_get(const struct json_object *object, const char *key)
{
    struct json_object *value = NULL;
    json_object_object_get_ex(object, key, &value);
    return value;
}

const char *json_get_string(const struct json_object *object, const char *key)
{
    struct json_object *value = json_get(object, key);
    return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
}

bool json_get_bool(const struct json_object *object, const char *key, bool fallback)
{
    struct json_object *value = json_get(object, key);
    return json_object_is_type(value, json_type_boolean) ? json_object_get_boolean(value)
                                                         : fallback;
}

bool json_is_number(const struct json_object *value)
{
    return json_object_is_type(value, json_type_int) ||
           json_object_is_type(value, json_type_double);
}

long double json_number(const struct json_object *value)
{
    if (!json_object_is_type(value, json_type_int))
        return json_object_get_double(value);
    if (json_object_get_int64(value) < 0)
        return json_object_get_int64(value);
    return json_object_get_uint64(value);
}

bool json_is_exact(struct json_object *value)
{
    if (json_object_is_type(value, json_type_int))
        return json_number(value) != INT64_MIN && json_number(value) != UINT64_MAX;
    bool exact = !json_is_number(value) || isfinite(json_object_get_double(value));
    for (size_t i = 0; i < json_length(value); i++)
        exact &= json_is_exact(json_object_array_get_idx(value, i));
    if (json_object_is_type(value, json_type_object)) {
        json_object_object_foreach (value, key, member)
            exact &= key && json_is_exact(member);
    }
    return exact;
}

size_t json_estimate_size(struct json_object *value)
{
    size_t size = 8 + json_object_get_string_len(value);
    for (size_t i = 0; i < json_length(value); i++)
        size += json_estimate_size(json_object_array_get_idx(value, i));
    if (json_object_is_type(value, json_type_object)) {
        json_object_object_foreach (value, key, member)
            size += strlen(key) + json_estimate_size(member);
    }
    return size;
}

size_t json_length(const struct json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}
