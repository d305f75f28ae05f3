/*
 * Streams a file or stdin as UTF-8. The encoding comes from a byte-order mark, or else from
 * --encoding, and defaults to UTF-8. The first error is printed and kept in `status`, and the
 * stream then behaves as at end of file.
 */
#pragma once

#include "client/common/cli.h"
#include "client/common/decoder.h"
#include "common/base/error.h"

struct text_stream {
    const char *name, *encoding; /* `encoding` is from --encoding, or NULL */
    int fd;
    struct decoder decoder; /* closed until the first bytes have shown whether there is a mark */
    bool has_mark;
    struct buf raw;    /* bytes read from `fd` */
    size_t raw_at;     /* how much of `raw` is decoded */
    size_t raw_offset; /* of `raw` in the file */
    struct buf text;   /* decoded text */
    size_t at;         /* how much of `text` the caller has consumed */
    bool at_end, is_after_cr;
    int status;

    /*
     * Invalid bytes are an error, unless the caller sets `skips_invalid`. Then they are skipped,
     * and `has_skipped` is set once the text before them is consumed. The caller clears that flag.
     */
    bool skips_invalid, has_skipped;
    struct error invalid; /* describes the first bytes that set `has_skipped` */
};

/* A path of "-" is stdin. Returns the status. */
int text_stream_open(const struct cli *cli, const char *path, struct text_stream *out);
void text_stream_close(struct text_stream *stream);

/* For callers that poll `fd`: do one read(); and test for unconsumed text without reading. */
void text_stream_read(struct text_stream *stream);
bool text_stream_has_text(struct text_stream *stream);

/* Blocks until there is unconsumed text. False at end of file. */
bool text_stream_fill(struct text_stream *stream);

/*
 * Moves unconsumed text, of which there must be some, to `line`, up to a line terminator. Returns
 * whether it reached one. The terminator is dropped: LF, CRLF or CR, or with `by_nul` only NUL.
 */
bool text_stream_take(struct text_stream *stream, bool by_nul, struct buf *line);

/* Waits for the next line, and adds it to an empty `line`. False at the end. */
bool text_stream_line(struct text_stream *stream, struct buf *line);
