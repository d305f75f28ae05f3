#include "libkv/tokenizer/field.h"

#include <errno.h>

#include "common/base/units.h"
#include "common/base/utf8.h"

int field_find(const struct json_object *object, const char *key, enum json_type type,
               struct json_object **out, struct error *error)
{
    *out = json_get(object, key);
    if (!*out || json_object_is_type(*out, type))
        return 0;
    return error_set(error, EINVAL, "`%s` must be of type %s, not %s", key, json_type_to_name(type),
                     json_type_to_name(json_object_get_type(*out)));
}

int field_get(const struct json_object *object, const char *key, enum json_type type,
              struct json_object **out, struct error *error)
{
    int r = field_find(object, key, type, out, error);
    return r < 0 || *out ? r : error_set(error, EINVAL, "`%s` is missing", key);
}

int field_string(const struct json_object *object, const char *key, struct buf *out,
                 struct error *error)
{
    struct json_object *value;
    int r = field_get(object, key, json_type_string, &value, error);
    if (r == 0)
        buf_add(out, json_object_get_string(value), json_object_get_string_len(value));
    return r;
}

int field_character(const struct json_object *object, const char *key, int32_t *code,
                    struct error *error)
{
    CLEANUP(buf_free) struct buf text = {0};
    int r = field_string(object, key, &text, error);
    if (r < 0)
        return r;
    if (text.size == 0 || utf8_decode(text.data, text.size, code) != text.size || *code <= 0)
        return error_set(error, EINVAL, "`%s` must be one character", key);
    return 0;
}

int field_choice(const struct json_object *object, const char *key, const char *const *names,
                 int fallback, struct error *error)
{
    if (fallback >= 0 && !json_get(object, key))
        return fallback;
    struct json_object *value;
    int r = field_get(object, key, json_type_string, &value, error);
    if (r < 0)
        return r;
    r = units_parse_choice(json_object_get_string(value), names, error);
    return r < 0 ? error_wrap(error, r, "`%s`", key) : r;
}

int field_flags(const struct json_object *object, const struct field_flag *flags, size_t n,
                struct error *error)
{
    for (size_t i = 0; i < n; i++) {
        struct json_object *value;
        int r = field_find(object, flags[i].key, json_type_boolean, &value, error);
        if (r < 0)
            return r;
        if (value)
            *flags[i].value = json_object_get_boolean(value);
    }
    return 0;
}
