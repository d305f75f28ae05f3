#include "daemon/net/convert.h"

#include <errno.h>
#include <math.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "libkv/session/transcript.h"

size_t convert_tree_bytes(const msgpack_object *value)
{
    size_t n_bytes = TREE_VALUE_BYTES;
    if (value->type == MSGPACK_OBJECT_STR)
        return n_bytes + value->via.str.size;
    if (value->type == MSGPACK_OBJECT_ARRAY) {
        n_bytes += TREE_ARRAY_BYTES;
        for (uint32_t i = 0; i < value->via.array.size; i++)
            n_bytes += convert_tree_bytes(&value->via.array.ptr[i]);
    } else if (value->type == MSGPACK_OBJECT_MAP) {
        n_bytes += TREE_MAP_BYTES;
        for (uint32_t i = 0; i < value->via.map.size; i++)
            n_bytes += TREE_MEMBER_BYTES + value->via.map.ptr[i].key.via.str.size +
                       convert_tree_bytes(&value->via.map.ptr[i].val);
    }
    return n_bytes;
}

int convert_to_json(const msgpack_object *value, struct json_object **out, int *n_values,
                    struct error *error)
{
    int r = 0;
    if (++*n_values > TREE_VALUES_MAX)
        return error_set(error, E2BIG, "messages and tools hold over %d values", TREE_VALUES_MAX);
    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        return 0;
    case MSGPACK_OBJECT_BOOLEAN:
        *out = json_object_new_boolean(value->via.boolean);
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        *out = value->via.u64 > INT64_MAX ? json_object_new_uint64(value->via.u64)
                                          : json_object_new_int64(value->via.i64);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        *out = json_object_new_int64(value->via.i64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        if (!isfinite(value->via.f64))
            return error_set(error, EINVAL, "a number in messages or tools is not finite");
        *out = json_object_new_double(value->via.f64);
        break;
    case MSGPACK_OBJECT_STR:
        *out = json_object_new_string_len(value->via.str.ptr ?: "", (int)value->via.str.size);
        break;
    case MSGPACK_OBJECT_ARRAY:
        *out = json_object_new_array();
        for (uint32_t i = 0; *out && r >= 0 && i < value->via.array.size; i++) {
            struct json_object *member = NULL;
            r = convert_to_json(&value->via.array.ptr[i], &member, n_values, error);
            json_object_array_add(*out, member);
        }
        break;
    case MSGPACK_OBJECT_MAP:
        *out = json_object_new_object();
        for (uint32_t i = 0; *out && r >= 0 && i < value->via.map.size; i++) {
            msgpack_object_str name = value->via.map.ptr[i].key.via.str;
            if (name.size && memchr(name.ptr, 0, name.size))
                return error_set(error, EINVAL, "a key in messages or tools holds a NUL");
            CLEANUP(freep) char *key = xmemdup(name.ptr, name.size);
            struct json_object *member = NULL;
            r = convert_to_json(&value->via.map.ptr[i].val, &member, n_values, error);
            json_object_object_add(*out, key, member);
        }
        break;
    default:
        return error_set(error, EINVAL, "messages and tools must hold strings, not binary data");
    }
    return *out ? r : error_set(error, ENOMEM, "out of memory for messages");
}

void convert_from_json(struct writer *writer, const char *key, struct json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_null:
        writer_null(writer, key);
        break;
    case json_type_boolean:
        writer_bool(writer, key, json_object_get_boolean(value));
        break;
    case json_type_int:
        if (json_object_get_int64(value) < 0)
            writer_int(writer, key, json_object_get_int64(value));
        else
            writer_unsigned(writer, key, json_object_get_uint64(value));
        break;
    case json_type_double:
        writer_double(writer, key, json_object_get_double(value));
        break;
    case json_type_string:
        writer_text(writer, key, json_object_get_string(value), json_object_get_string_len(value));
        break;
    case json_type_array:
        writer_open_array(writer, key);
        for (size_t i = 0; i < json_length(value); i++)
            convert_from_json(writer, NULL, json_object_array_get_idx(value, i));
        writer_close(writer);
        break;
    case json_type_object:
        writer_open_map(writer, key);
        json_object_object_foreach (value, name, member)
            convert_from_json(writer, name, member);
        writer_close(writer);
        break;
    }
}

void convert_path(struct writer *writer, const char *key, const char *path)
{
    CLEANUP(buf_free) struct buf text = {0};
    buf_add_string(&text, path);
    encoding_sanitize_utf8(&text);
    writer_text(writer, key, buf_string(&text), text.size);
}
