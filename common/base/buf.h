/* Growable arrays of bytes and of token ids. A zeroed struct is empty, and *_free zeroes it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/macros.h"

/* `data` is NULL until something is added. From then on it is NUL-terminated at `size`. */
struct buf {
    char *data;
    size_t size, capacity;
};

void buf_free(struct buf *buf);
/* Appends `size` uninitialised bytes, and returns their address. */
char *buf_extend(struct buf *buf, size_t size);
void buf_add(struct buf *buf, const void *bytes, size_t size);
void buf_add_string(struct buf *buf, const char *text);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF(2, 3);
void buf_truncate(struct buf *buf, size_t size);
void buf_drop_front(struct buf *buf, size_t size);

/* The contents as a C string, never NULL. */
static inline const char *buf_string(const struct buf *buf)
{
    return buf->data ? buf->data : "";
}

struct tokens {
    int32_t *ids;
    size_t n, capacity;
};

void tokens_free(struct tokens *tokens);
void tokens_add(struct tokens *tokens, int32_t id);
bool tokens_have(const struct tokens *tokens, int32_t id);
