#include "client/common/text_stream.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "client/common/input.h"

enum { READ_BYTES = 256 << 10 };

int text_stream_open(const struct cli *cli, const char *path, struct text_stream *out)
{
    *out = (struct text_stream){.name = input_name(path), .encoding = cli->encoding};
    out->fd = strcmp(path, "-") == 0 ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (out->fd < 0)
        out->status = output_fail(EXIT_FAILURE, "cannot open %s: %s", path, strerror(errno));
    return out->status;
}

void text_stream_close(struct text_stream *stream)
{
    if (stream->fd != STDIN_FILENO)
        closep(&stream->fd);
    decoder_close(&stream->decoder);
    buf_free(&stream->raw);
    buf_free(&stream->text);
}

void text_stream_read(struct text_stream *stream)
{
    buf_drop_front(&stream->raw, stream->raw_at);
    stream->raw_offset += stream->raw_at;
    stream->raw_at = 0;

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

static void open_decoder(struct text_stream *stream)
{
    const struct byte_order_mark *mark =
        decoder_find_mark(buf_string(&stream->raw), stream->raw.size, stream->at_end);
    if (!mark)
        return;
    stream->raw_at = mark->size;
    stream->has_mark = mark->size > 0;
    const char *encoding = mark->encoding ?: stream->encoding ?: "UTF-8";
    if (decoder_open(encoding, &stream->decoder))
        return;
    stream->status = output_fail(EXIT_FAILURE, "%s is in %s, which this system's iconv lacks",
                                 stream->name, encoding);
    stream->at_end = true;
}

static void handle_invalid(struct text_stream *stream)
{
    const char *advice =
        stream->has_mark ? "its byte-order mark names that encoding, so mend it or save it again"
        : stream->encoding
            ? "give --encoding the right name, from `iconv -l`"
            : "name its encoding with --encoding, such as CP1252, CP1251, CP932 or GB18030";
    if (!stream->has_skipped)
        error_format(&stream->invalid, "%s is not valid %s at byte %zu; %s", stream->name,
                     stream->decoder.encoding, stream->raw_offset + stream->raw_at, advice);
    stream->has_skipped = true;
    stream->raw_at = MIN(stream->raw_at + stream->decoder.unit_size, stream->raw.size);
    if (!stream->skips_invalid)
        stream->status = output_fail(EXIT_FAILURE, "%s", stream->invalid.message);
}

/* Refills `text`, which is fully consumed. Returns whether it advanced in `raw`. */
static bool decode(struct text_stream *stream)
{
    size_t n_used;
    buf_truncate(&stream->text, stream->at = 0);
    bool is_valid =
        decoder_decode(&stream->decoder, buf_string(&stream->raw) + stream->raw_at,
                       stream->raw.size - stream->raw_at, stream->at_end, &stream->text, &n_used);
    stream->raw_at += n_used;
    if (!is_valid && !stream->text.size) {
        stream->is_after_cr = false;
        handle_invalid(stream);
    }
    return n_used || !is_valid;
}

bool text_stream_has_text(struct text_stream *stream)
{
    if (!stream->decoder.encoding)
        open_decoder(stream);
    for (bool moves = stream->decoder.encoding;
         moves && !stream->status && stream->at == stream->text.size;)
        moves = decode(stream);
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

/* A CR ends the line immediately, since waiting to see whether an LF follows could block. */
bool text_stream_take(struct text_stream *stream, bool by_nul, struct buf *line)
{
    const char *text = stream->text.data;
    stream->at += stream->is_after_cr && text[stream->at] == '\n';
    size_t end = stream->at;
    while (end < stream->text.size &&
           (by_nul ? text[end] != '\0' : text[end] != '\n' && text[end] != '\r'))
        end++;
    buf_add(line, text + stream->at, end - stream->at);
    bool has_ended = end < stream->text.size;
    stream->is_after_cr = text[end] == '\r';
    stream->at = end + has_ended;
    return has_ended;
}

bool text_stream_line(struct text_stream *stream, struct buf *line)
{
    bool has_ended = false;
    while (!has_ended && text_stream_fill(stream)) {
        has_ended = text_stream_take(stream, false, line);
        if (line->size > INPUT_TEXT_MAX)
            stream->status = output_fail(EXIT_FAILURE, "a line of %s is over the limit of %d bytes",
                                         stream->name, INPUT_TEXT_MAX);
    }
    return !stream->status && (has_ended || line->size);
}
