/*
 * Text of any length, as it comes. Its encoding is that of its byte-order mark, or else that of
 * --encoding, or else UTF-8. The first failure is reported and sticks in `status`, and the text
 * then seems to be over.
 */
#pragma once

#include "client/common/cli.h"
#include "client/common/decoder.h"
#include "common/base/error.h"

struct text_stream {
    const char *name, *encoding; /* The encoding is that of --encoding, or NULL. */
    int fd;
    struct decoder decoder; /* closed until the first bytes have shown whether there is a mark */
    bool has_mark;
    struct buf raw;    /* the bytes that have been read, */
    size_t raw_at;     /* which are decoded up to here */
    size_t raw_offset; /* of `raw` in the file */
    struct buf text;   /* UTF-8, */
    size_t at;         /* which the caller has used up to here */
    bool at_end, is_after_cr;
    int status;

    /*
     * Invalid bytes fail the stream, unless the caller sets `skips_invalid`. Then they set
     * `has_skipped` when the text before them has been used, and the caller clears that.
     */
    bool skips_invalid, has_skipped;
    struct error invalid; /* describes the first bytes that set `has_skipped` */
};

/* A path of "-" is stdin. Returns the status. */
int text_stream_open(const struct cli *cli, const char *path, struct text_stream *out);
void text_stream_close(struct text_stream *stream);

/* For a caller that polls `fd`: one read; and whether `text` goes on past `at` without another. */
void text_stream_read(struct text_stream *stream);
bool text_stream_has_text(struct text_stream *stream);

/* Waits until `text` goes on past `at`. False at the end. */
bool text_stream_fill(struct text_stream *stream);

/*
 * Moves `text`, which must go on past `at`, to `line`, up to the end of a line. Returns whether it
 * reached that end, which is dropped: LF, CRLF or CR; or under `by_nul`, only NUL.
 */
bool text_stream_take(struct text_stream *stream, bool by_nul, struct buf *line);

/* Waits for the next line, and adds it to an empty `line`. False at the end. */
bool text_stream_line(struct text_stream *stream, struct buf *line);
