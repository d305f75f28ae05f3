#include "common/base/json.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/utf8.h"

enum { JSON_FILE_MAX = 256 << 20 };

static int syntax_error(const char *text, size_t offset, const char *cause, struct error *error)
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
 * json-c takes a character such as U+1D800 for a surrogate, if it is escaped. So those become UTF-8
 * in `out`, which stays empty if there are none.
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

int json_parse(const char *text, size_t size, struct json_object **out, struct error *error)
{
    *out = NULL;
    if (size > INT_MAX)
        return error_set(error, EFBIG, "%zu bytes of JSON are too many", size);
    CLEANUP(buf_free) struct buf mended = {0};
    unescape_lookalikes(text, size, &mended);
    text = mended.data ?: text;
    size = mended.size ?: size;
    struct json_tokener *tokener = json_tokener_new_ex(JSON_DEPTH_MAX);
    if (!tokener)
        return error_set(error, ENOMEM, "out of memory");

    CLEANUP(json_object_putp)
    struct json_object *value = json_tokener_parse_ex(tokener, text, (int)size);
    size_t end = json_tokener_get_parse_end(tokener);
    if (json_tokener_get_error(tokener) == json_tokener_continue)
        value = json_tokener_parse_ex(tokener, "", 1); /* A NUL tells it that the input is over. */
    enum json_tokener_error status = json_tokener_get_error(tokener);
    json_tokener_free(tokener);

    if (status != json_tokener_success)
        return syntax_error(text, end, json_tokener_error_desc(status), error);
    if (end < size)
        return syntax_error(text, end, "more follows the value", error);
    *out = TAKE(value);
    return 0;
}

/* Marks inside strings count too, so that no dialect of quotes or comments can hide a value. */
int json_parse_given(const char *text, size_t size, int64_t *n_values_left,
                     struct json_object **out, struct error *error)
{
    *out = NULL;
    for (size_t at = 0; at < size; at++)
        *n_values_left -= text[at] == ',' || text[at] == '[' || text[at] == '{';
    if (*n_values_left < 0)
        return error_set(error, E2BIG, "JSON text may hold %d commas and opening brackets in all",
                         JSON_GIVEN_VALUES_MAX);

    bool has_nul = false; /* in the latest string */
    for (size_t at = 0, n_quotes = 0; at < size; at += 1 + (text[at] == '\\')) {
        if (text[at] == '"' && n_quotes++ % 2 == 0)
            has_nul = false;
        has_nul |= escape_at(text, size, at) == 0;
        if (has_nul && text[at] == ':' && n_quotes % 2 == 0)
            return syntax_error(text, at, "a key holds a NUL", error);
    }
    return json_parse(text, size, out, error);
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

size_t json_weight(struct json_object *value)
{
    size_t weight = 8 + json_object_get_string_len(value);
    for (size_t i = 0; i < json_length(value); i++)
        weight += json_weight(json_object_array_get_idx(value, i));
    if (json_object_is_type(value, json_type_object)) {
        json_object_object_foreach (value, key, member)
            weight += strlen(key) + json_weight(member);
    }
    return weight;
}

static void spell_double(struct buf *out, double value)
{
    char text[32];
    for (int n_digits = 15; n_digits <= 17; n_digits++) {
        snprintf(text, sizeof text, "%.*g", n_digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    buf_printf(out, "%s%s", text, strpbrk(text, ".en") ? "" : ".0");
}

static void spell_members(struct buf *out, struct json_object *object)
{
    const char *separator = "";
    json_object_object_foreach (object, name, member) {
        CLEANUP(json_object_putp) struct json_object *key = json_object_new_string(name);
        buf_add_string(out, separator);
        json_dumps(out, key);
        buf_add_string(out, ": ");
        json_dumps(out, member);
        separator = ", ";
    }
}

void json_dumps(struct buf *out, struct json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_double:
        spell_double(out, json_object_get_double(value));
        break;
    case json_type_array:
        buf_add_string(out, "[");
        for (size_t i = 0; i < json_length(value); i++) {
            buf_add_string(out, i ? ", " : "");
            json_dumps(out, json_object_array_get_idx(value, i));
        }
        buf_add_string(out, "]");
        break;
    case json_type_object:
        buf_add_string(out, "{");
        spell_members(out, value);
        buf_add_string(out, "}");
        break;
    default:
        buf_add_string(out, json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE));
    }
}

size_t json_length(const struct json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}
