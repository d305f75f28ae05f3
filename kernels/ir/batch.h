/*
 * One step's input and output. A batch holds consecutive tokens from each of several sequences, end
 * to end and without padding, so prefills and decodes mix freely. A row is one token of the batch.
 *
 * The scheduler owns a batch and all that it points to; a back end only reads them.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { PAGE_TOKENS = 16, CACHE_GROUPS_MAX = 32, TOP_LOGPROBS_MAX = 20 };

/*
 * How a token is sampled. In order:
 *
 *   1. the penalties change the logits;
 *   2. the output's mask rules tokens out;
 *   3. each other token gets the weight exp((logit - max logit) / temperature);
 *   4. top_k, top_p and min_p in turn drop the least likely tokens, but never the likeliest;
 *      tokens of equal weight stay or go together;
 *   5. a token is drawn by inverse transform sampling, in order of id.
 *
 * The random number depends only on the seed and the position, so batching cannot change it.
 */
struct sampling {
    uint64_t seed;
    float temperature; /* greedy under SAMPLING_GREEDY_BELOW */
    int top_k;         /* 0 for no limit */
    float top_p, min_p;
    float repeat_penalty;                      /* for tokens of the prompt and of the reply */
    float presence_penalty, frequency_penalty; /* for tokens of the reply */
    bool logprobs;
    int n_top; /* With `logprobs`, also report this many of the likeliest tokens. */
    /* If not 0, all three penalties count this many of the latest tokens, prompt or reply. */
    int penalty_window;
};

#define SAMPLING_GREEDY_BELOW 1e-6F
#define SAMPLING_NEUTRAL ((struct sampling){.temperature = 1, .top_p = 1, .repeat_penalty = 1})

static inline bool sampling_has_penalties(const struct sampling *sampling)
{
    return sampling->repeat_penalty != 1 || sampling->presence_penalty != 0 ||
           sampling->frequency_penalty != 0;
}

/* Penalises a token that is in the history, and occurs `n_replied` times in the reply. */
static inline float sampling_penalise(const struct sampling *sampling, float logit, int n_replied)
{
    logit = logit > 0 ? logit / sampling->repeat_penalty : logit * sampling->repeat_penalty;
    if (n_replied > 0)
        logit -= sampling->presence_penalty + sampling->frequency_penalty * (float)n_replied;
    return logit;
}

/* One sequence's rows in the batch. cache_layout.h describes its pages. */
struct batch_seq {
    int first_row, n_rows; /* A sequence with no rows only replays, and writes `state_out`. */
    int position;          /* of the first row; all earlier tokens are in the KV cache */

    /*
     * For each cache group, the page of each PAGE_TOKENS tokens, from position 0 through the last
     * row. Pages wholly before the first row's window are not used, and their entries may be -1.
     */
    const int32_t *block_tables[CACHE_GROUPS_MAX];

    /*
     * Recurrent state, as [n_state_pages]. `state_in` is the state before `position - n_replay`, or
     * NULL for zeros. `state_out` receives the state after the last row that is not a draft. The
     * two may be the same pages; otherwise `state_in` is only read.
     */
    const int32_t *state_in, *state_out;
    const int32_t *draft_log; /* [n_draft_pages]; needed only with n_draft or n_replay */
    int n_draft;  /* The last n_draft rows go to the log, and are not applied to `state_out`. */
    int n_replay; /* First, this many rows of the previous step's log are applied. */
};

/* The first position that a query at `position` sees. A window of 0 is full attention. */
static inline int window_start(int window, int position)
{
    return window > 0 && position >= window ? position + 1 - window : 0;
}

/* A row whose next token is to be sampled. A sequence may have several, as with a draft. */
struct batch_output {
    int row;
    struct sampling sampling;
    const int32_t *history; /* the sequence up to and including that row */
    int n_history, n_prompt;
    const int32_t *score; /* If set, this token is returned with its logprob, and none is drawn. */
    const uint32_t *mask; /* If set, the allowed tokens (base/bits.h): at least one. */

    /* With penalties: the history, less any draft tokens, as counts (token_counts.h). */
    const struct token_counts *counts;
};

struct batch {
    int32_t *tokens;              /* [n_tokens] */
    struct batch_seq *seqs;       /* [n_seqs], in order of their rows */
    struct batch_output *outputs; /* [n_outputs] */
    int n_tokens, n_seqs, n_outputs;
};

/* What comes back for an output. */
struct sampled_token {
    int32_t token; /* TOKEN_NOT_FINITE if a logit was infinite or NaN */
    float logprob; /* before penalties, mask and temperature; only if asked for */
    struct top_logprob {
        int32_t token; /* -1 once there are no more */
        float logprob;
    } top[TOP_LOGPROBS_MAX]; /* [n_top], likeliest first; ties go to the lowest id */
};

enum { TOKEN_NOT_FINITE = -1 };
