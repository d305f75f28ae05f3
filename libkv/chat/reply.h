/*
 * The incremental detokenizer. It turns generated tokens into whole characters, separates reasoning
 * and tool calls from the answer, and ends the answer at a stop string, of which no part is given
 * out.
 *
 * It also keeps the reply's token mask, which depends on the part of the reply that has been
 * reached. A reply is made on a text thread, and from then on belongs to the engine thread.
 */
#pragma once

#include "libkv/chat/formats/reader.h"
#include "libkv/chat/message.h"
#include "libkv/chat/stops.h"
#include "libkv/grammar/mask_state.h"
#include "libkv/tokenizer/tokenizer.h"

#define REPLY_THINK_OPEN "<think>"
#define REPLY_THINK_CLOSE "</think>"

/* The state in which the prompt leaves the reply. */
enum reply_start {
    REPLY_CONTINUING, /* in the middle of raw text */
    REPLY_ANSWERING,
    REPLY_UNDECIDED, /* The model may open a block of reasoning. */
    REPLY_REASONING,
};

/*
 * What the mask state constrains. Reasoning is free, except that under CONSTRAIN_ANSWER it cannot
 * end the reply.
 */
enum mask_mode {
    CONSTRAIN_ANSWER, /* The whole answer follows the grammar. */
    CONSTRAIN_CALLS,  /* The grammar applies once the model has begun a call. */
    FORBID_CALLS,     /* The token that opens a call is forbidden. */
};

/* The reply borrows the first three pointers, and takes over the rest. */
struct reply_spec {
    const struct tokenizer *tokenizer;
    const struct tokens *end_tokens; /* The caller stops at these, without calling reply_add. */
    const struct call_syntax *syntax;
    enum reply_start start;
    struct stops stops;
    struct tokens stop_tokens;
    struct call_reader *calls;     /* or NULL */
    struct mask_state *mask_state; /* or NULL */
    enum mask_mode mask_mode;
};

/* The output of one or more tokens. The caller owns it. */
struct reply_text {
    struct buf answer, reasoning;
    struct calls calls;
};

void reply_text_free(struct reply_text *text);

/* A whole reply as an assistant message, which the caller frees. */
struct message reply_text_to_message(const struct reply_text *text);

struct reply;

struct reply *reply_new(const struct reply_spec *spec);
void reply_free(struct reply *reply);

/* Appends the output of `token`, which the mask allowed. Returns true if the reply has ended. */
bool reply_add(struct reply *reply, int32_t token, struct reply_text *out);

/* Appends all that was held back. An incomplete character becomes U+FFFD. */
void reply_finish(struct reply *reply, struct reply_text *out);

bool reply_has_calls(const struct reply *reply);

/*
 * reply_add leaves a costly mask MASK_PENDING, so that it can be made during the next forward pass.
 * This makes it. Call it before reading the mask's bits, and before the next reply_add.
 */
void reply_make_mask(struct reply *reply);

/* The mask for the next token, with a bit for each id. NULL allows any token. */
const uint32_t *reply_mask(const struct reply *reply);

/* How the mask changed with the last token, or with reply_new. */
enum mask_status reply_mask_status(const struct reply *reply);
