/* Incremental conversion to UTF-8 with iconv. Encodings are never guessed, nor bytes replaced. */
#pragma once

#include <iconv.h>

#include "common/base/buf.h"

/* A zeroed decoder is closed. */
struct decoder {
    const char *encoding;
    iconv_t iconv;    /* NULL for UTF-8, which is only checked */
    size_t unit_size; /* the bytes of a code unit: 2 in UTF-16, 4 in UTF-32, otherwise 1 */
};

/* False if iconv does not know the encoding. The decoder borrows the name. */
bool decoder_open(const char *encoding, struct decoder *out);
void decoder_close(struct decoder *decoder);

/*
 * Converts a prefix of `bytes`, appending to `out`, and sets *n_used to its length. Returns false
 * if the bytes after the prefix are invalid. An incomplete character is invalid only if `is_last`.
 */
bool decoder_decode(struct decoder *decoder, const char *bytes, size_t size, bool is_last,
                    struct buf *out, size_t *n_used);

struct byte_order_mark {
    const char *bytes;
    size_t size;
    const char *encoding;
};

/* The leading byte-order mark, of size 0 if there is none. NULL if more bytes are needed. */
const struct byte_order_mark *decoder_find_mark(const char *bytes, size_t size, bool is_last);
