/*
 * Generated tokens to text, as they come: whole characters only, the reasoning and the calls of
 * tools apart from the answer, and no part of a stop string. Stop strings apply to the answer.
 *
 * Since it knows where the reply has come to, it also says which tokens may come next.
 */
#pragma once

#include "libkv/chat/call_reader.h"
#include "libkv/chat/stops.h"
#include "libkv/grammar/mask_state.h"
#include "libkv/tokenizer/tokenizer.h"

#define REPLY_THINK_OPEN "<think>"
#define REPLY_THINK_CLOSE "</think>"

/* Where the prompt leaves off. */
enum reply_start {
    REPLY_CONTINUING, /* in the middle of raw text */
    REPLY_ANSWERING,
    REPLY_UNDECIDED, /* The model may open a block of reasoning. */
    REPLY_REASONING,
};

/* What a guide is for. Reasoning is always free, but for ending the reply. */
enum reply_guidance {
    GUIDE_ANSWER,   /* All of the answer follows its grammar. */
    GUIDE_CALLS,    /* The rest does, once the model has begun a call. */
    GUIDE_NO_CALLS, /* It forbids the token that opens one. */
};

/* The reply borrows the first three pointers, and takes over the rest. */
struct reply_spec {
    const struct tokenizer *tokenizer;
    const struct tokens *turn_ends; /* Its owner stops at these, and does not add them. */
    const struct call_syntax *syntax;
    enum reply_start start;
    struct stops stops;
    struct tokens stop_tokens;
    struct call_reader *calls;     /* or NULL */
    struct mask_state *mask_state; /* or NULL */
    enum reply_guidance guidance;
};

/* What a token adds, if anything. The caller owns it. */
struct reply_text {
    struct buf answer, reasoning;
    struct calls calls;
};

void reply_text_free(struct reply_text *text);

struct reply;

struct reply *reply_new(const struct reply_spec *spec);
void reply_free(struct reply *reply);

/* Returns true when that has ended the reply. The token is one that the mask allowed. */
bool reply_add(struct reply *reply, int32_t token, struct reply_text *out);

/* Gives what was held back. An unfinished character becomes U+FFFD. */
void reply_finish(struct reply *reply, struct reply_text *out);

bool reply_has_calls(const struct reply *reply);

/* For the next token; NULL allows any. */
const uint32_t *reply_mask(const struct reply *reply);

/* What the last token, or the start, did to that. */
enum mask_state_outlook reply_outlook(const struct reply *reply);
