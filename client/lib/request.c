#include "client/lib/request.h"

#include <errno.h>

struct kvc_request {
    struct writer writer;
    size_t id_end; /* The id is the 8 bytes before this offset, and is patched on each send. */
};

kvc_request *kvc_request_new(const char *op)
{
    kvc_request *request = malloc(sizeof *request);
    if (!request)
        return NULL;
    writer_init(&request->writer);
    writer_unsigned(&request->writer, "id", UINT64_MAX);
    request->id_end = request->writer.bytes.size;
    kvc_request_add_string(request, "op", op);
    return request;
}

void kvc_request_free(kvc_request *request)
{
    if (request)
        writer_destroy(&request->writer);
    free(request);
}

int request_finish_frame(kvc_request *request, int64_t id, const char **bytes, size_t *size,
                         struct error *error)
{
    if (!request)
        return error_set(error, ENOMEM, "out of memory for a request");
    int r = writer_finish(&request->writer, error);
    if (r < 0)
        return r;
    for (size_t i = 0; i < sizeof id; i++)
        request->writer.bytes.data[request->id_end - 1 - i] = (char)(id >> 8 * i);
    *bytes = request->writer.bytes.data;
    *size = request->writer.bytes.size;
    return 0;
}

void kvc_request_add_null(kvc_request *request, const char *key)
{
    if (request)
        writer_null(&request->writer, key);
}

void kvc_request_add_bool(kvc_request *request, const char *key, bool value)
{
    if (request)
        writer_bool(&request->writer, key, value);
}

void kvc_request_add_int(kvc_request *request, const char *key, int64_t value)
{
    if (request)
        writer_int(&request->writer, key, value);
}

void kvc_request_add_double(kvc_request *request, const char *key, double value)
{
    if (request)
        writer_double(&request->writer, key, value);
}

void kvc_request_add_string(kvc_request *request, const char *key, const char *value)
{
    if (value)
        kvc_request_add_text(request, key, value, strlen(value));
    else
        kvc_request_add_null(request, key);
}

void kvc_request_add_text(kvc_request *request, const char *key, const char *text, size_t size)
{
    if (request)
        writer_text(&request->writer, key, text, size);
}

void kvc_request_add_bytes(kvc_request *request, const char *key, const void *bytes, size_t size)
{
    if (request)
        writer_bytes(&request->writer, key, bytes, size);
}

void kvc_request_begin_map(kvc_request *request, const char *key)
{
    if (request)
        writer_open_map(&request->writer, key);
}

void kvc_request_begin_array(kvc_request *request, const char *key)
{
    if (request)
        writer_open_array(&request->writer, key);
}

void kvc_request_end(kvc_request *request)
{
    if (request)
        writer_close(&request->writer);
}

void kvc_request_add_message(kvc_request *request, const char *role, const char *content,
                             size_t size)
{
    kvc_request_begin_map(request, NULL);
    kvc_request_add_string(request, "role", role);
    kvc_request_add_text(request, "content", content, size);
    kvc_request_end(request);
}

void kvc_request_add_value(kvc_request *request, const char *key, const kvc_value *value)
{
    switch (kvc_value_type(value)) {
    case KVC_NULL:
        kvc_request_add_null(request, key);
        return;
    case KVC_BOOL:
        kvc_request_add_bool(request, key, kvc_value_bool(value));
        return;
    case KVC_INT:
        kvc_request_add_int(request, key, kvc_value_int(value));
        return;
    case KVC_DOUBLE:
        kvc_request_add_double(request, key, kvc_value_double(value));
        return;
    case KVC_STRING:
        kvc_request_add_text(request, key, kvc_value_string(value), kvc_value_size(value));
        return;
    case KVC_BYTES:
        kvc_request_add_bytes(request, key, kvc_value_bytes(value), kvc_value_size(value));
        return;
    case KVC_ARRAY:
        kvc_request_begin_array(request, key);
        break;
    case KVC_MAP:
        kvc_request_begin_map(request, key);
        break;
    }
    for (size_t i = 0; i < kvc_value_size(value); i++)
        kvc_request_add_value(request, kvc_value_key_at(value, i), kvc_value_at(value, i));
    kvc_request_end(request);
}
