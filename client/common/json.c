#include "client/common/json.h"

#include <stdio.h>
#include <string.h>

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

/* With no more digits than it takes to read the same number back. */
static struct json_object *from_double(double value)
{
    char text[32];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    if (!strpbrk(text, ".e"))
        snprintf(text, sizeof text, "%.1f", value);
    return json_object_new_double_s(value, text);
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
        return from_double(kvc_value_double(value));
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

/* json-c leaves U+0080 to U+009F as they are, and terminals obey some of them. */
void json_format(struct buf *out, struct json_object *value)
{
    const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
    for (const char *lead; (lead = strchr(text, '\xc2')); text = lead + 2) {
        bool is_control = (unsigned char)lead[1] < 0xa0;
        buf_add(out, text, lead - text + (is_control ? 0 : 2));
        if (is_control)
            buf_printf(out, "\\u%04x", (unsigned char)lead[1]);
    }
    buf_add_string(out, text);
}

int json_print_event(const kvc_event *event)
{
    CLEANUP(json_object_putp) struct json_object *json = json_from_event(event);
    return json_print(json);
}

int json_print(struct json_object *value)
{
    CLEANUP(buf_free) struct buf line = {0};
    json_format(&line, value);
    buf_add_string(&line, "\n");
    return output_buf(&line);
}
