/*
 * Generated tokens to text, as they come: whole characters only, the reasoning apart from the
 * answer, and no part of a stop string. Stop strings apply to the answer.
 */
#pragma once

#include "text/stops.h"
#include "text/tokenizer/tokenizer.h"

#define REPLY_THINK_OPEN "<think>"
#define REPLY_THINK_CLOSE "</think>"

/* Where the prompt leaves off. */
enum reply_start {
    REPLY_CONTINUING, /* in the middle of raw text */
    REPLY_ANSWERING,
    REPLY_UNDECIDED, /* The model may open a block of reasoning. */
    REPLY_REASONING,
};

/* What a token adds, if anything. The caller owns the buffers. */
struct reply_text {
    struct buf answer, reasoning;
};

struct reply;

/* Takes over the contents of `stops`, and borrows the tokenizer. */
struct reply *reply_new(const struct tokenizer *tokenizer, enum reply_start start,
                        struct stops *stops);
void reply_free(struct reply *reply);

/* Returns true when a stop string has ended the reply. */
bool reply_add(struct reply *reply, int32_t token, struct reply_text *out);

/* Gives what was held back. An unfinished character becomes U+FFFD. */
void reply_finish(struct reply *reply, struct reply_text *out);
