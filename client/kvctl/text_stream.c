/* The text is converted in pieces of whole characters, each after a copy of the byte-order mark. */
#include "client/kvctl/text_stream.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/encoding.h"
#include "base/utf8.h"
#include "client/kvctl/input.h"

#define UTF8_MARK "\xef\xbb\xbf"

enum { READ_BYTES = 256 << 10, MARK_MAX = 4, UTF8_MARK_SIZE = sizeof UTF8_MARK - 1 };

void text_stream_read(struct text_stream *stream)
{
    size_t before = stream->raw.size;
    char *room = buf_extend(&stream->raw, READ_BYTES);
    ssize_t size;
    while ((size = read(stream->fd, room, READ_BYTES)) < 0 && (errno == EAGAIN || errno == EINTR))
        poll(&(struct pollfd){stream->fd, POLLIN, 0}, 1, -1);
    if (size < 0)
        stream->status =
            output_fail(EXIT_FAILURE, "cannot read %s: %s", stream->name, strerror(errno));
    buf_truncate(&stream->raw, before + MAX(size, 0));
    stream->at_end = size <= 0;
}

/* A mark is what converts to nothing. Text without one is given UTF-8's. */
static void find_mark(struct text_stream *stream)
{
    struct buf *raw = &stream->raw;
    bool may_be_mark = strchr("\xef\xfe\xff", *buf_string(raw)); /* or a NUL */
    if (may_be_mark && raw->size < MARK_MAX && !stream->at_end && !strchr(buf_string(raw), '\n'))
        return;
    for (size_t size = MIN(raw->size, MARK_MAX); size > 1; size--) {
        CLEANUP(buf_free) struct buf start = {0};
        buf_add(&start, raw->data, size);
        if (encoding_to_utf8(&start) < 0 && start.size == 0) {
            stream->n_converted = stream->mark_size = size;
            return;
        }
    }
    size_t size = raw->size;
    buf_extend(raw, stream->mark_size = UTF8_MARK_SIZE);
    memmove(raw->data + UTF8_MARK_SIZE, raw->data, size);
    memcpy(raw->data, UTF8_MARK, UTF8_MARK_SIZE);
}

int text_stream_open(const char *path, struct text_stream *out)
{
    *out = (struct text_stream){.name = input_name(path)};
    out->fd = strcmp(path, "-") == 0 ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (out->fd < 0)
        out->status = output_fail(EXIT_FAILURE, "cannot open %s: %s", path, strerror(errno));
    return out->status;
}

void text_stream_close(struct text_stream *stream)
{
    if (stream->fd != STDIN_FILENO)
        closep(&stream->fd);
    buf_free(&stream->raw);
    buf_free(&stream->text);
}

/* Of the bytes after the mark, those before a character that may be unfinished. */
static size_t whole_size(const struct text_stream *stream)
{
    const char *bytes = stream->raw.data + stream->mark_size;
    size_t size = stream->raw.size - stream->mark_size;
    if (stream->at_end)
        return size;
    if (stream->mark_size == UTF8_MARK_SIZE) {
        for (size_t back = 1; back <= MIN(size, 3); back++) {
            int32_t code;
            utf8_decode(bytes + size - back, back, &code);
            if (code == UTF8_INCOMPLETE)
                return size - back;
        }
        return size;
    }
    size -= size % stream->mark_size; /* The mark is one unit. */
    bool is_big_endian = stream->raw.data[0] == '\xfe';
    bool ends_in_pair =
        stream->mark_size == 2 && size && (bytes[size - 1 - is_big_endian] & 0xfc) == 0xd8;
    return ends_in_pair ? size - 2 : size;
}

static void convert(struct text_stream *stream, size_t size)
{
    buf_truncate(&stream->text, stream->at = 0);
    buf_add(&stream->text, stream->raw.data, stream->mark_size + size);
    char *rest = stream->raw.data + stream->mark_size;
    memmove(rest, rest + size, stream->raw.size - stream->mark_size - size);
    buf_truncate(&stream->raw, stream->raw.size - size);

    ssize_t offset = encoding_to_utf8(&stream->text);
    if (offset >= 0 && !stream->has_warned)
        input_warn(stream->name, stream->n_converted + offset - stream->mark_size);
    stream->has_warned |= offset >= 0;
    stream->n_converted += size;
}

bool text_stream_has_text(struct text_stream *stream)
{
    if (!stream->mark_size)
        find_mark(stream);
    if (stream->mark_size && stream->at == stream->text.size && whole_size(stream))
        convert(stream, whole_size(stream));
    return !stream->status && stream->at < stream->text.size;
}

bool text_stream_fill(struct text_stream *stream)
{
    while (!text_stream_has_text(stream)) {
        if (stream->status || stream->at_end)
            return false;
        text_stream_read(stream);
    }
    return true;
}

bool text_stream_line(struct text_stream *stream, struct buf *line)
{
    const char *newline = NULL;
    while (!newline && text_stream_fill(stream)) {
        const char *start = stream->text.data + stream->at;
        size_t size = stream->text.size - stream->at;
        newline = memchr(start, '\n', size);
        buf_add(line, start, newline ? (size_t)(newline - start) : size);
        stream->at += newline ? (size_t)(newline - start) + 1 : size;
        if (line->size > INPUT_TEXT_MAX)
            stream->status = output_fail(EXIT_FAILURE, "a line of %s is over the limit of %d bytes",
                                         stream->name, INPUT_TEXT_MAX);
    }
    if (newline && line->size && line->data[line->size - 1] == '\r')
        buf_truncate(line, line->size - 1);
    return !stream->status && (newline || line->size);
}
