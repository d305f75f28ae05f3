/* Each step works in place at the end of the caller's buffer, so no step may lengthen a token. */
#include "libkv/tokenizer/decoder.h"

#include <errno.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"
#include "libkv/tokenizer/byte_level.h"

struct decoder_step {
    enum decoder_kind kind;
    char *from, *to;
    bool first_only;
};

int decoder_add(struct decoder *decoder, enum decoder_kind kind, const char *from, const char *to,
                struct error *error)
{
    bool is_streamable =
        kind == DECODER_FUSE || (kind == DECODER_STRIP ? decoder->is_fused || !decoder->has_bytes
                                                       : !decoder->is_fused && !decoder->has_bytes);
    if (!is_streamable)
        return error_set(error, ENOTSUP, "it is not supported after a step that joins tokens");
    if (to && strlen(to) > strlen(from))
        return error_set(error, ENOTSUP, "a replacement longer than its pattern is not supported");
    GROW(decoder->steps, decoder->capacity, decoder->n_steps + 1);
    decoder->steps[decoder->n_steps++] = (struct decoder_step){
        kind, xstrdup(from ? from : ""), xstrdup(to ? to : ""), decoder->is_fused};
    decoder->has_bytes |= kind == DECODER_BYTE_FALLBACK;
    decoder->is_fused |= kind == DECODER_BYTE_LEVEL || kind == DECODER_FUSE;
    return 0;
}

void decoder_free(struct decoder *decoder)
{
    for (size_t i = 0; i < decoder->n_steps; i++) {
        free(decoder->steps[i].from);
        free(decoder->steps[i].to);
    }
    free(decoder->steps);
    *decoder = (struct decoder){0};
}

/* The next four functions rewrite `text` in place and return its new size. */

static size_t replace(char *text, size_t size, const char *from, const char *to)
{
    size_t from_size = strlen(from), to_size = strlen(to), n_kept = 0;
    for (size_t at = 0; at < size;) {
        if (size - at >= from_size && memcmp(text + at, from, from_size) == 0) {
            memcpy(text + n_kept, to, to_size);
            n_kept += to_size;
            at += from_size;
        } else {
            text[n_kept++] = text[at++];
        }
    }
    return n_kept;
}

static size_t strip(char *text, size_t size, const char *prefix)
{
    size_t prefix_size = strlen(prefix);
    if (size < prefix_size || memcmp(text, prefix, prefix_size) != 0)
        return size;
    memmove(text, text + prefix_size, size - prefix_size);
    return size - prefix_size;
}

static size_t decode_byte_token(char *text, size_t size)
{
    if (size != strlen("<0x00>") || memcmp(text, "<0x", 3) != 0 || text[5] != '>' ||
        strspn(text + 3, "0123456789abcdefABCDEF") != 2)
        return size;
    text[0] = (char)strtol(text + 3, NULL, 16);
    return 1;
}

/* A piece with any character outside the byte-level alphabet is left unchanged. */
static size_t decode_byte_level(char *text, size_t size)
{
    int32_t code;
    for (size_t at = 0; at < size;) {
        at += utf8_decode(text + at, size - at, &code);
        if (byte_level_byte(code) < 0)
            return size;
    }
    size_t n_bytes = 0;
    for (size_t at = 0; at < size;) {
        at += utf8_decode(text + at, size - at, &code);
        text[n_bytes++] = (char)byte_level_byte(code);
    }
    return n_bytes;
}

void decoder_run(const struct decoder *decoder, const char *piece, size_t size, bool first,
                 struct buf *out)
{
    size_t start = out->size;
    buf_add(out, piece, size);
    char *text = out->data + start;
    for (size_t i = 0; i < decoder->n_steps; i++) {
        const struct decoder_step *step = &decoder->steps[i];
        switch (step->kind) {
        case DECODER_REPLACE:
            size = replace(text, size, step->from, step->to);
            break;
        case DECODER_METASPACE:
            size = replace(text, size, step->from, first ? "" : " ");
            break;
        case DECODER_BYTE_FALLBACK:
            size = decode_byte_token(text, size);
            break;
        case DECODER_BYTE_LEVEL:
            size = decode_byte_level(text, size);
            break;
        case DECODER_STRIP:
            if (first || !step->first_only)
                size = strip(text, size, step->from);
            break;
        case DECODER_FUSE:
            break;
        }
    }
    buf_truncate(out, start + size);
}
