/*
 * Text of any length, as it comes, in any encoding of base/encoding.h. The first failure is
 * reported and sticks in `status`, and the text then seems to be over.
 */
#pragma once

#include "client/kvctl/output.h"

struct text_stream {
    const char *name;
    int fd;
    struct buf raw;                /* a byte-order mark, then bytes that are yet to be converted */
    size_t mark_size, n_converted; /* The first is 0 until the start has been seen. */
    struct buf text;               /* UTF-8, */
    size_t at;                     /* which the caller has used up to here */
    bool at_end, has_warned;
    int status;
};

/* A path of "-" is stdin. Returns the status. */
int text_stream_open(const char *path, struct text_stream *out);
void text_stream_close(struct text_stream *stream);

/* For a caller that polls `fd`: one read; and whether `text` goes on past `at` without another. */
void text_stream_read(struct text_stream *stream);
bool text_stream_has_text(struct text_stream *stream);

/* Waits until `text` goes on past `at`. False at the end. */
bool text_stream_fill(struct text_stream *stream);

/* Adds the next line to an empty `line`, without its LF or CRLF. False at the end. */
bool text_stream_line(struct text_stream *stream, struct buf *line);
