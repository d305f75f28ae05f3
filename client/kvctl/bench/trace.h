/* The timeline of each request in a cell. Times are nanoseconds from the cell's start. */
#pragma once

#include "client/kvctl/bench/workload.h"

enum { NEVER = -1 };

/* A request is cut when its cell's time is up. */
enum outcome { OUTCOME_DONE, OUTCOME_ERROR, OUTCOME_TIMEOUT, OUTCOME_CUT, N_OUTCOMES };

struct call {
    struct turn turn;
    enum outcome outcome;
    int64_t arrival_ns;           /* the scheduled arrival, even if the client sent it later */
    int64_t sent_ns, admitted_ns; /* or NEVER */
    int64_t end_ns;
    int64_t *token_ns; /* [n_tokens], equal for tokens of one event */
    int n_tokens;
    int n_prefilled, n_cached; /* prompt tokens */
    int n_drafted, n_accepted;
    int64_t batch; /* shared by requests that were sent together; from 1 */

    /* Used only until the request ends. */
    int64_t id;
    struct tokens tokens; /* the conversation so far */
};

struct trace {
    struct call **calls; /* in order of arrival */
    size_t n_calls, capacity;
    int64_t end_ns;
    int64_t span_ns; /* the nominal duration of the Poisson arrivals, or 0 */
    int64_t peak_kv_bytes, n_preemptions;
    char *error; /* the first error's message, or NULL */
};

static inline void trace_free(struct trace *trace)
{
    for (size_t i = 0; i < trace->n_calls; i++) {
        free(trace->calls[i]->token_ns);
        tokens_free(&trace->calls[i]->tokens);
        free(trace->calls[i]);
    }
    free(trace->calls);
    free(trace->error);
}
