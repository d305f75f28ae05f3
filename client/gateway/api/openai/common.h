/* Code shared by /v1/chat/completions and /v1/completions. */
#pragma once

#include "client/gateway/api/openai/openai.h"
#include "client/gateway/core/call.h"

enum { OPENAI_TOP_LOGPROBS_MAX = 20 };

/* The first member of each route's own struct. */
struct completion {
    struct call call;
    const char *object; /* the `object` field of the reply, or of each chunk */
    char id[48];
    int64_t created;
    int n;            /* choices for each prompt */
    int top_logprobs; /* or -1 for no logprobs at all */
    bool wants_usage; /* at the end of a stream */
};

/* Reads the fields that both routes have. `prefix` starts the id. */
void completion_read(struct completion *completion, struct fields *fields, const char *prefix);

/* Adds the subrequest for one choice. The caller adds the prompt to the returned request. */
kvc_request *completion_add_choice(struct completion *completion, struct fields *fields, int index,
                                   int max_tokens);

/*
 * These bracket one choice's members, and in a stream its whole chunk. finish_reason is null unless
 * `subrequest` is given and done.
 */
void completion_begin_choice(struct completion *completion, int index);
void completion_end_choice(struct completion *completion, const struct subrequest *subrequest);

/* Ends a stream, or else writes the whole reply, in which `write` adds each choice. */
void completion_finish(struct completion *completion,
                       void (*write)(struct completion *completion,
                                     const struct subrequest *subrequest));

/* A logprob, clamped to -9999 because JSON has no infinity. */
double completion_logprob(const kvc_value *value);
