/*
 * The decoder: steps that turn a token's piece into the bytes that the token stands for. A zeroed
 * struct copies the piece unchanged.
 *
 * Replies are streamed, so each step sees one token at a time. decoder_add refuses a sequence of
 * steps whose result would depend on neighbouring tokens.
 */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"
#include "common/base/error.h"

enum decoder_kind {
    DECODER_REPLACE,       /* `from` becomes `to` */
    DECODER_METASPACE,     /* `from` becomes a space, or nothing in the first token */
    DECODER_BYTE_FALLBACK, /* <0x41> becomes A */
    DECODER_BYTE_LEVEL,    /* the characters of byte_level.h become bytes */
    DECODER_FUSE,          /* later steps apply to the whole text, not to each token */
    DECODER_STRIP,         /* one `from` at the start is dropped */
};

struct decoder {
    struct decoder_step *steps;
    size_t n_steps, capacity;
    bool has_bytes, is_fused;
};

/*
 * Appends a step. `from` must not be empty. `from` and `to` are NULL if the kind does not use them.
 */
int decoder_add(struct decoder *decoder, enum decoder_kind kind, const char *from, const char *to,
                struct error *error);
void decoder_free(struct decoder *decoder);

/* Appends the decoded piece to `out`. `first` says that the token starts the text. */
void decoder_run(const struct decoder *decoder, const char *piece, size_t size, bool first,
                 struct buf *out);
