/*
 * Takes the calls out of an answer as it comes. What is given out does not depend on how the answer
 * was cut into pieces.
 *
 * A call begins when its name is known, and its arguments then pass as they were written, valid
 * JSON or not. What looked like a call and never began is given back as text.
 */
#pragma once

#include "common/base/json.h"
#include "libkv/chat/call.h"

struct call_rules {
    struct call_syntax syntax;
    struct json_object
        *names; /* of the tools, to whether each is strict. The reader takes it over. */
    /* What a mask guarantees. Beside a call, anything else is then markup that was cut short. */
    enum { MIX_FREELY, MIX_NEVER, MIX_NO_TEXT } mix;
    bool only_one;
    uint64_t seed; /* of the ids */
};

struct call_reader;

struct call_reader *call_reader_new(const struct call_rules *rules);
void call_reader_free(struct call_reader *reader);
DEFINE_CLEANUP(struct call_reader *, call_reader_free)

/* Takes whole characters and marks. With `last`, nothing is held back. */
void call_reader_add(struct call_reader *reader, const char *bytes, size_t size, bool last,
                     struct buf *text, struct calls *pieces);

const struct call_rules *call_reader_rules(const struct call_reader *reader);

/* Whether more of the last call's arguments is to come. */
bool call_reader_is_streaming(const struct call_reader *reader);

/* Appends what it has taken and cannot read yet, since that may be the start of a tag. */
void call_reader_unread(const struct call_reader *reader, struct buf *out);

int call_reader_count(const struct call_reader *reader);

/* Whether the one call that is allowed has ended. */
bool call_reader_is_done(const struct call_reader *reader);

/* From a first opening tag until its call begins: appends all that was read of that. */
bool call_reader_opening(const struct call_reader *reader, struct buf *out);
