/*
 * Separates the tool calls in a streamed answer from its text. The output does not depend on how
 * the answer is cut into pieces.
 *
 * A call begins once its name is known. JSON arguments then pass through as they were written,
 * valid or not. Bytes that looked like a call but never became one are given back as text.
 */
#pragma once

#include "common/base/json.h"
#include "libkv/chat/formats/format.h"

/* What a grammar guarantees, so that the remains of a call that was cut short are not text. */
enum call_mix {
    MIX_FREELY,  /* Text and calls may alternate. */
    MIX_NEVER,   /* The answer is either text or calls. */
    MIX_NO_TEXT, /* The answer is only calls. */
};

struct call_rules {
    struct call_syntax syntax;
    enum call_mix mix;
    bool only_one; /* The reply ends with its first call. */
    uint64_t seed; /* of the calls' ids */
};

struct call_reader;

/* Copies what it needs of the request's `tools`, so the reader may move to another thread. */
struct call_reader *call_reader_new(const struct call_rules *rules, struct json_object *tools);
void call_reader_free(struct call_reader *reader);
DEFINE_CLEANUP(struct call_reader *, call_reader_free)

/*
 * Reads whole characters and marks, and appends the results to `text` and `deltas`. With `last`,
 * nothing is held back.
 */
void call_reader_add(struct call_reader *reader, const char *bytes, size_t size, bool last,
                     struct buf *text, struct calls *deltas);

const struct call_syntax *call_reader_syntax(const struct call_reader *reader);

/* Whether there is a strict tool of this name. */
bool call_reader_is_strict(const struct call_reader *reader, const char *name);

/* Whether the reader is in the middle of the last call's arguments. */
bool call_reader_is_streaming(const struct call_reader *reader);

/* Appends the bytes that the reader has not parsed yet because they may be the start of a tag. */
void call_reader_unread(const struct call_reader *reader, struct buf *out);

int call_reader_count(const struct call_reader *reader);

/* Under `only_one`: whether the call has ended. */
bool call_reader_is_done(const struct call_reader *reader);

/*
 * True from the reply's first opening tag until the first call begins. In that time, it appends all
 * bytes since the start of the tag.
 */
bool call_reader_opening(const struct call_reader *reader, struct buf *out);
