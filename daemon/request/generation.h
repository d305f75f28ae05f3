/* A request's job in the engine: submitting it, and relaying its events to the client. */
#pragma once

#include "daemon/request/prepare.h"

// clang-format off
#define PRIORITY_KEY {"priority", PARAM_CHOICE(PRIORITY_NAMES)}
#define TIMEOUT_KEY {"timeout_ms", PARAM_INTEGER(1, 1e12)}
// clang-format on

/* request->generation, which exists if the operation has NEED_WEIGHTS. */
struct generation {
    /* An operation may set these before generation_submit. */
    struct reply *reply; /* the parser of the output, which the job takes over */
    bool streams;        /* Send `token` events, and count the tokens in the metrics. */
    bool wants_logprobs;
    int n_top_logprobs;               /* -1 leaves out the tokens' `pieces` too */
    uint64_t seed;                    /* to report */
    int context;                      /* to report */
    request_step *rollback_if_failed; /* becomes request->rollback if the engine fails the job */

    /* What the engine has reported so far. */
    size_t n_prompt, n_truncated;
    bool is_admitted;
    int64_t first_token_ns, last_token_ns;
    struct reply_text text;
    struct tokens tokens;
    float *logprobs; /* one for each of `tokens` */
    size_t logprobs_capacity;
    struct job_result result;

    enum priority priority;
    uint64_t arrival_step;
    struct event *timeout;

    /* For backpressure.c. */
    bool paused_in_engine;
    int64_t resumed_ns;
    struct event *pause_timer;
};

/* Also starts the request's timeout. */
void generation_attach(struct request *request);

/*
 * Ends a step, by running request->prep->prompt as a job. This frees the request's frame, so its
 * keys are absent from then on. `next` finds the job's result in request->generation, and runs even
 * if the request was cancelled or abandoned meanwhile.
 */
void generation_submit(struct request *request, struct job_spec spec, request_step *next);

/* generation_submit, for a job whose only purpose is to compute the prompt's pages. */
void generation_prefill(struct request *request, struct job_spec spec, request_step *next);

/* Handles any event of the request's job, and takes what it keeps out of the event. */
void generation_handle_event(struct request *request, struct engine_event *event);

/* Writes `text`, and the generation's tokens from `first_token` on. */
void generation_write_output(struct writer *writer, const struct generation *generation,
                             const struct reply_text *text, size_t first_token);
