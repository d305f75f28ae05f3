/* A kvc_value is a msgpack_object, under a name that keeps msgpack out of the interface. */
#include "client/lib/event.h"

#include <errno.h>

static const msgpack_object *object_of(const kvc_value *value)
{
    static const msgpack_object nil = {.type = MSGPACK_OBJECT_NIL};
    return value ? (const msgpack_object *)value : &nil;
}

/*
 * NUL-terminates strings in place. The byte after a string is the next value's tag or a spare byte
 * at the end, and neither is needed after parsing.
 */
static void terminate_strings(msgpack_object *object)
{
    if (object->type == MSGPACK_OBJECT_STR && object->via.str.size == 0)
        object->via.str.ptr = "";
    else if (object->type == MSGPACK_OBJECT_STR)
        ((char *)object->via.str.ptr)[object->via.str.size] = '\0';
    for (uint32_t i = 0; object->type == MSGPACK_OBJECT_ARRAY && i < object->via.array.size; i++)
        terminate_strings(&object->via.array.ptr[i]);
    for (uint32_t i = 0; object->type == MSGPACK_OBJECT_MAP && i < object->via.map.size; i++) {
        terminate_strings(&object->via.map.ptr[i].key);
        terminate_strings(&object->via.map.ptr[i].val);
    }
}

int event_parse(const char *bytes, size_t size, kvc_event **out, struct error *error)
{
    CLEANUP(freep) kvc_event *event = calloc(1, sizeof *event + size + 1);
    if (!event)
        return error_set(error, ENOMEM, "out of memory for an event");
    memcpy(event->bytes, bytes, size);
    int r = frame_parse(event->bytes, size, &event->frame, error);
    if (r < 0)
        return error_wrap(error, r, "cannot read what the daemon sent");
    terminate_strings(&event->frame.root);
    *out = TAKE(event);
    return 0;
}

void kvc_event_free(kvc_event *event)
{
    if (event)
        frame_free(&event->frame);
    free(event);
}

const kvc_value *kvc_event_value(const kvc_event *event)
{
    return event ? (const kvc_value *)&event->frame.root : NULL;
}

int64_t kvc_event_id(const kvc_event *event)
{
    return kvc_value_int(kvc_value_get(kvc_event_value(event), "id"));
}

const char *kvc_event_name(const kvc_event *event)
{
    return kvc_value_string(kvc_value_get(kvc_event_value(event), "event")) ?: "";
}

bool kvc_event_is_final(const kvc_event *event)
{
    return strcmp(kvc_event_name(event), "done") == 0 ||
           strcmp(kvc_event_name(event), "error") == 0;
}

enum kvc_type kvc_value_type(const kvc_value *value)
{
    switch (object_of(value)->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        return KVC_BOOL;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return KVC_INT;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return KVC_DOUBLE;
    case MSGPACK_OBJECT_STR:
        return KVC_STRING;
    case MSGPACK_OBJECT_BIN:
        return KVC_BYTES;
    case MSGPACK_OBJECT_ARRAY:
        return KVC_ARRAY;
    case MSGPACK_OBJECT_MAP:
        return KVC_MAP;
    default:
        return KVC_NULL;
    }
}

bool kvc_value_bool(const kvc_value *value)
{
    return kvc_value_type(value) == KVC_BOOL && object_of(value)->via.boolean;
}

int64_t kvc_value_int(const kvc_value *value)
{
    return kvc_value_type(value) == KVC_INT ? object_of(value)->via.i64 : 0;
}

double kvc_value_double(const kvc_value *value)
{
    return kvc_value_type(value) == KVC_DOUBLE ? object_of(value)->via.f64
                                               : (double)kvc_value_int(value);
}

const char *kvc_value_string(const kvc_value *value)
{
    return kvc_value_type(value) == KVC_STRING ? object_of(value)->via.str.ptr : NULL;
}

const void *kvc_value_bytes(const kvc_value *value)
{
    return kvc_value_type(value) == KVC_BYTES ? object_of(value)->via.bin.ptr ?: "" : NULL;
}

size_t kvc_value_size(const kvc_value *value)
{
    switch (kvc_value_type(value)) {
    case KVC_STRING:
        return object_of(value)->via.str.size;
    case KVC_BYTES:
        return object_of(value)->via.bin.size;
    case KVC_ARRAY:
        return object_of(value)->via.array.size;
    case KVC_MAP:
        return object_of(value)->via.map.size;
    default:
        return 0;
    }
}

const kvc_value *kvc_value_at(const kvc_value *value, size_t index)
{
    if (index >= kvc_value_size(value) || kvc_value_string(value) || kvc_value_bytes(value))
        return NULL;
    const msgpack_object *object = object_of(value);
    return (const kvc_value *)(kvc_value_type(value) == KVC_MAP ? &object->via.map.ptr[index].val
                                                                : &object->via.array.ptr[index]);
}

const char *kvc_value_key_at(const kvc_value *map, size_t index)
{
    if (kvc_value_type(map) != KVC_MAP || index >= kvc_value_size(map))
        return NULL;
    return object_of(map)->via.map.ptr[index].key.via.str.ptr;
}

const kvc_value *kvc_value_get(const kvc_value *map, const char *key)
{
    return (const kvc_value *)frame_get(object_of(map), key);
}
