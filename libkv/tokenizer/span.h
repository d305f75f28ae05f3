/* Borrowed text on its way through the pipeline, with what is known of where it came from. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "libkv/tokenizer/prompt.h"

struct span {
    const char *data; /* whole characters */
    size_t size;
    const char *trusted; /* a byte for each of `data`, or NULL if all are trusted */
    bool opens_text;     /* nothing came before it, not even something that was dropped */
};

static inline struct span span_slice(const struct span *span, size_t start, size_t end)
{
    return (struct span){span->data + start, end - start,
                         span->trusted ? span->trusted + start : NULL,
                         span->opens_text && start == 0};
}

static inline bool span_is_trusted(const struct span *span, size_t start, size_t end)
{
    return !span->trusted || !memchr(span->trusted + start, 0, end - start);
}

/* Appends part of a span as it is. `out` keeps track of trust only if the span does. */
static inline void span_copy(const struct span *span, size_t start, size_t end, struct prompt *out)
{
    buf_add(&out->text, span->data + start, end - start);
    if (span->trusted)
        buf_add(&out->trusted, span->trusted + start, end - start);
}

/* Appends bytes that were derived from the span. */
static inline void span_derive(const struct span *span, const char *bytes, size_t size,
                               bool trusted, struct prompt *out)
{
    buf_add(&out->text, bytes, size);
    if (span->trusted)
        memset(buf_extend(&out->trusted, size), trusted, size);
}
