#include "base/json.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"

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

int json_parse(const char *text, size_t size, struct json_object **out, struct error *error)
{
    *out = NULL;
    if (size > INT_MAX)
        return error_set(error, EFBIG, "%zu bytes of JSON are too many", size);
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
        json_spell(out, key);
        buf_add_string(out, ": ");
        json_spell(out, member);
        separator = ", ";
    }
}

void json_spell(struct buf *out, struct json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_double:
        spell_double(out, json_object_get_double(value));
        break;
    case json_type_array:
        buf_add_string(out, "[");
        for (size_t i = 0; i < json_length(value); i++) {
            buf_add_string(out, i ? ", " : "");
            json_spell(out, json_object_array_get_idx(value, i));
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
