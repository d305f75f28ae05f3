#include "common/base/buf.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){0};
}

char *buf_extend(struct buf *buf, size_t size)
{
    GROW(buf->data, buf->capacity, buf->size + size + 1);
    buf->size += size;
    buf->data[buf->size] = '\0';
    return buf->data + buf->size - size;
}

void buf_add(struct buf *buf, const void *bytes, size_t size)
{
    char *place = buf_extend(buf, size);
    if (size)
        memcpy(place, bytes, size);
}

void buf_add_string(struct buf *buf, const char *text)
{
    buf_add(buf, text, strlen(text));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int size = vsnprintf(NULL, 0, format, args);
    va_end(args);
    assert(size >= 0);

    va_start(args, format);
    vsnprintf(buf_extend(buf, size), (size_t)size + 1, format, args);
    va_end(args);
}

void buf_truncate(struct buf *buf, size_t size)
{
    assert(size <= buf->size);
    buf->size = size;
    if (buf->data)
        buf->data[size] = '\0';
}

void buf_drop_front(struct buf *buf, size_t size)
{
    assert(size <= buf->size);
    if (size)
        memmove(buf->data, buf->data + size, buf->size - size);
    buf_truncate(buf, buf->size - size);
}

void tokens_free(struct tokens *tokens)
{
    free(tokens->ids);
    *tokens = (struct tokens){0};
}

void tokens_add(struct tokens *tokens, int32_t id)
{
    if (tokens->n == tokens->capacity)
        GROW(tokens->ids, tokens->capacity, tokens->n + 1);
    tokens->ids[tokens->n++] = id;
}

bool tokens_have(const struct tokens *tokens, int32_t id)
{
    for (size_t i = 0; i < tokens->n; i++)
        if (tokens->ids[i] == id)
            return true;
    return false;
}
