/*
 * Streams JSON that is too large for memory. The caller steps through the outer objects and arrays,
 * and json_parser (common/base/json.h) parses each value inside them. Errors are sticky, in the
 * stream's status.
 */
#pragma once

#include "client/common/json.h"
#include "client/common/text_stream.h"

struct reader {
    struct text_stream stream;
    size_t line, column;
};

/* A path of "-" is stdin. The caller closes the stream. */
void reader_open(const struct cli *cli, const char *path, struct reader *out);

/* Skips white space, and gives the next byte or EOF. */
int reader_peek(struct reader *reader);

/*
 * Steps through an object or array, from its opening bracket on. `brackets` is "{}" or "[]", and
 * *n counts the members, from 0. Gives true before each one, and false after the closing bracket.
 */
bool reader_next(struct reader *reader, const char *brackets, size_t *n);

/* The caller owns these. A key is a string, unless reading has failed. */
struct json_object *reader_key(struct reader *reader);
struct json_object *reader_value(struct reader *reader);

/* Fails if anything is left. */
void reader_finish(struct reader *reader);
