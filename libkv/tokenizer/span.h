/* Borrowed text inside the pipeline, with each byte's origin as in prompt.h. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "libkv/tokenizer/prompt.h"

struct span {
    const char *data; /* whole characters */
    size_t size;
    const char *trusted; /* [size]: 1 or 0; NULL if every byte is trusted */
    bool at_start;       /* The span is at offset 0 of the original input. */
};

static inline struct span span_slice(const struct span *span, size_t start, size_t end)
{
    return (struct span){span->data + start, end - start,
                         span->trusted ? span->trusted + start : NULL,
                         span->at_start && start == 0};
}

static inline bool span_is_trusted(const struct span *span, size_t start, size_t end)
{
    return !span->trusted || !memchr(span->trusted + start, 0, end - start);
}

/* Appends bytes [start, end) of a span. Fills out->trusted only if span->trusted is set. */
static inline void span_copy(const struct span *span, size_t start, size_t end, struct prompt *out)
{
    buf_add(&out->text, span->data + start, end - start);
    if (span->trusted)
        buf_add(&out->trusted, span->trusted + start, end - start);
}

/* Appends new bytes made from the span. Fills out->trusted only if span->trusted is set. */
static inline void span_derive(const struct span *span, const char *bytes, size_t size,
                               bool trusted, struct prompt *out)
{
    buf_add(&out->text, bytes, size);
    if (span->trusted)
        memset(buf_extend(&out->trusted, size), trusted, size);
}
