#include "client/common/json.h"

void json_add_to_request(kvc_request *request, const char *key, struct json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_null:
        kvc_request_add_null(request, key);
        break;
    case json_type_boolean:
        kvc_request_add_bool(request, key, json_object_get_boolean(value));
        break;
    case json_type_int:
        kvc_request_add_int(request, key, json_object_get_int64(value));
        break;
    case json_type_double:
        kvc_request_add_double(request, key, json_object_get_double(value));
        break;
    case json_type_string:
        kvc_request_add_text(request, key, json_object_get_string(value),
                             json_object_get_string_len(value));
        break;
    case json_type_array:
        kvc_request_begin_array(request, key);
        for (size_t i = 0; i < json_length(value); i++)
            json_add_to_request(request, NULL, json_object_array_get_idx(value, i));
        kvc_request_end(request);
        break;
    case json_type_object:
        kvc_request_begin_map(request, key);
        json_add_members(request, value);
        kvc_request_end(request);
        break;
    }
}

void json_add_members(kvc_request *request, struct json_object *object)
{
    json_object_object_foreach (object, name, member)
        json_add_to_request(request, name, member);
}

struct json_object *json_from_value(const kvc_value *value)
{
    struct json_object *json = NULL;
    switch (kvc_value_type(value)) {
    case KVC_NULL:
    case KVC_BYTES:
        break;
    case KVC_BOOL:
        return json_object_new_boolean(kvc_value_bool(value));
    case KVC_INT:
        return json_object_new_int64(kvc_value_int(value));
    case KVC_DOUBLE:
        return json_new_double(kvc_value_double(value));
    case KVC_STRING:
        return json_object_new_string_len(kvc_value_string(value), (int)kvc_value_size(value));
    case KVC_ARRAY:
        json = json_object_new_array();
        for (size_t i = 0; i < kvc_value_size(value); i++)
            json_object_array_add(json, json_from_value(kvc_value_at(value, i)));
        break;
    case KVC_MAP:
        json = json_object_new_object();
        for (size_t i = 0; i < kvc_value_size(value); i++)
            json_object_object_add(json, kvc_value_key_at(value, i),
                                   json_from_value(kvc_value_at(value, i)));
        break;
    }
    return json;
}

struct json_object *json_from_event(const kvc_event *event)
{
    struct json_object *json = json_from_value(kvc_event_value(event));
    json_object_object_del(json, "id");
    json_object_object_del(json, "event");
    return json;
}

struct json_object *json_from_buf(const struct buf *text)
{
    return json_object_new_string_len(buf_string(text), (int)text->size);
}

int json_collect(const kvc_value *value, void *array)
{
    return json_object_array_add(array, json_from_value(value));
}

void json_write_kvc_text(struct json_writer *writer, const char *key, const kvc_value *value)
{
    const char *text = kvc_value_string(value) ?: kvc_value_bytes(value);
    json_write_text(writer, key, text ?: "", text ? kvc_value_size(value) : 0);
}

int json_print_event(const kvc_event *event)
{
    CLEANUP(json_object_putp) struct json_object *json = json_from_event(event);
    return json_print(json);
}

int json_print(struct json_object *value)
{
    CLEANUP(buf_free) struct buf line = {0};
    json_append(&line, value, JSON_COMPACT);
    buf_add_string(&line, "\n");
    return output_buf(&line);
}
