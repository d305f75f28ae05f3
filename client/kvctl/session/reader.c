#include "client/kvctl/session/reader.h"

#include <stdio.h>
#include <string.h>

enum { VALUE_MAX = 256 << 20 };

static void fail(struct reader *reader, const char *cause)
{
    if (!reader->stream.status)
        reader->stream.status =
            output_fail(EXIT_FAILURE, "%s: invalid JSON at line %zu, column %zu: %s",
                        reader->stream.name, reader->line, reader->column, cause);
}

void reader_open(const struct cli *cli, const char *path, struct reader *out)
{
    out->line = out->column = 1;
    text_stream_open(cli, path, &out->stream);
}

static void advance(struct reader *reader, size_t size)
{
    const char *at = reader->stream.text.data + reader->stream.at, *end = at + size;
    for (const char *newline; (newline = memchr(at, '\n', end - at)); at = newline + 1) {
        reader->line++;
        reader->column = 1;
    }
    reader->column += end - at;
    reader->stream.at += size;
}

int reader_peek(struct reader *reader)
{
    for (; text_stream_fill(&reader->stream); advance(reader, 1)) {
        unsigned char byte = reader->stream.text.data[reader->stream.at];
        if (!byte || !strchr(" \t\r\n", byte))
            return byte;
    }
    return EOF;
}

static void expect(struct reader *reader, char byte)
{
    char cause[] = "expected ' '";
    cause[strlen(cause) - 2] = byte;
    if (reader_peek(reader) == byte)
        advance(reader, 1);
    else
        fail(reader, reader_peek(reader) == EOF ? "unexpected end of data" : cause);
}

bool reader_next(struct reader *reader, const char *brackets, size_t *n)
{
    if (*n == 0)
        expect(reader, brackets[0]);
    else if (reader_peek(reader) != brackets[1])
        expect(reader, ',');
    if (reader_peek(reader) == brackets[1]) {
        advance(reader, 1);
        return false;
    }
    ++*n;
    return !reader->stream.status;
}

struct json_object *reader_key(struct reader *reader)
{
    if (reader_peek(reader) != '"')
        expect(reader, '"');
    struct json_object *key = reader_value(reader);
    expect(reader, ':');
    return key;
}

struct json_object *reader_value(struct reader *reader)
{
    static const struct json_limits limits = {.max_bytes = VALUE_MAX, .max_depth = JSON_DEPTH_MAX};
    CLEANUP(json_parser_free) struct json_parser parser;
    json_parser_init(&parser, &limits);
    struct text_stream *stream = &reader->stream;
    enum json_status status = JSON_INCOMPLETE;
    while (status == JSON_INCOMPLETE && text_stream_fill(stream)) {
        size_t n_before = parser.n_bytes;
        status = json_parser_feed(&parser, stream->text.data + stream->at,
                                  stream->text.size - stream->at);
        advance(reader, parser.n_bytes - n_before);
    }
    if (status == JSON_TOO_LONG)
        fail(reader, "a value is over 256 MiB");
    else if (status != JSON_COMPLETE)
        fail(reader, parser.syntax_error ?: "unexpected end of data");
    return TAKE(parser.value);
}

void reader_finish(struct reader *reader)
{
    if (reader_peek(reader) != EOF)
        fail(reader, "more follows the value");
}
