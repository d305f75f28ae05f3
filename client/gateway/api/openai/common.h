/* What OpenAI's two kinds of completion share. */
#pragma once

#include "client/gateway/api/openai/openai.h"
#include "client/gateway/core/call.h"

enum { OPENAI_TOP_LOGPROBS_MAX = 20 };

/* The start of each kind's own struct. */
struct completion {
    struct call call;
    const char *object; /* of the reply, or of each chunk */
    char id[48];
    int64_t created;
    int n;            /* choices for each prompt */
    int top_logprobs; /* or -1 for no logprobs at all */
    bool wants_usage; /* at the end of a stream */
};

/* Reads the fields that both kinds have. `prefix` starts the id. */
void completion_read(struct completion *completion, struct fields *fields, const char *prefix);

/* Adds the part for a choice. The caller adds its prompt. */
kvc_request *completion_add_choice(struct completion *completion, struct fields *fields, int index,
                                   int max_tokens);

/* Around the members of a choice: in a stream, a chunk. It finishes if there is a part that is
 * done. */
void completion_begin_choice(struct completion *completion, int index);
void completion_end_choice(struct completion *completion, const struct part *part);

/* Ends a stream, or else writes the whole reply, in which `write` adds each choice. */
void completion_finish(struct completion *completion,
                       void (*write)(struct completion *completion, const struct part *part));

/* JSON has no infinity. */
double completion_logprob(const kvc_value *value);
