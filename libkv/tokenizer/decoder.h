/*
 * A token's spelling to the bytes that it stands for. A zeroed struct changes nothing.
 *
 * Replies are streamed, so a step sees one token at a time. Chains that need more are refused.
 */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"
#include "common/base/error.h"

enum decoder_kind {
    DECODER_REPLACE,       /* `from` becomes `to` */
    DECODER_METASPACE,     /* `from` becomes a space, or nothing in the first token */
    DECODER_BYTE_FALLBACK, /* <0x41> becomes A */
    DECODER_BYTE_LEVEL,    /* the letters of alphabet.h become bytes */
    DECODER_FUSE,          /* later steps are about the whole text */
    DECODER_STRIP,         /* one `from` at the start is dropped */
};

struct decoder {
    struct decoder_step *steps;
    size_t n_steps, capacity;
    bool has_bytes, is_fused;
};

/* `from` is not empty. It and `to` are NULL where the kind has no use for them. */
int decoder_add(struct decoder *decoder, enum decoder_kind kind, const char *from, const char *to,
                struct error *error);
void decoder_free(struct decoder *decoder);

/* Appends to `out`. */
void decoder_run(const struct decoder *decoder, const char *spelling, size_t size, bool first,
                 struct buf *out);
