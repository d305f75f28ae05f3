/* One step's work: runs of tokens from several sequences, end to end, without padding. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { PAGE_TOKENS = 16, TOP_LOGPROBS_MAX = 20 };

/*
 * In order: penalties change the logits, a mask rules tokens out, temperature makes the others
 * weights, and top_k, top_p and min_p each cut the lightest of what is left, keeping ties and
 * always the heaviest. The draw walks the rest in order of id, with a random number that depends
 * only on the seed and the position.
 */
struct sampling {
    uint64_t seed;
    float temperature; /* greedy under SAMPLING_GREEDY_BELOW */
    int top_k;         /* 0: all */
    float top_p, min_p;
    float repeat_penalty;                      /* for tokens of the prompt and of the reply */
    float presence_penalty, frequency_penalty; /* for tokens of the reply */
    bool logprobs;
    int n_top; /* With those, report so many of the likeliest tokens too. */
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

/* The logit of a token that is in the history, `n_replied` times in the reply's part of it. */
static inline float sampling_penalise(const struct sampling *sampling, float logit, int n_replied)
{
    logit = logit > 0 ? logit / sampling->repeat_penalty : logit * sampling->repeat_penalty;
    if (n_replied > 0)
        logit -= sampling->presence_penalty + sampling->frequency_penalty * (float)n_replied;
    return logit;
}

struct batch_seq {
    int first_row, n_rows;
    int position;         /* of the first row; the cache holds all before it */
    const int32_t *pages; /* enough for position + n_rows tokens */
};

/* A row after which a token is to be chosen. A sequence may have several. */
struct batch_output {
    int row;
    struct sampling sampling;
    const int32_t *history; /* the sequence up to and including that row */
    int n_history, n_prompt;
    const int32_t *score; /* If set, this token is the choice, with its logprob. */
    const uint32_t
        *mask; /* If set, the tokens that may be chosen: at least one. See base/bits.h. */
};

/* The first index of the history that the repeat penalty sees. */
static inline int batch_first_seen(const struct batch_output *output)
{
    int window = output->sampling.penalty_window;
    return window > 0 && window < output->n_history ? output->n_history - window : 0;
}

/* The first index that the presence and frequency penalties count. */
static inline int batch_first_counted(const struct batch_output *output)
{
    return output->sampling.penalty_window > 0 ? batch_first_seen(output) : output->n_prompt;
}

struct batch {
    int32_t *tokens;
    struct batch_seq *seqs;
    struct batch_output *outputs;
    int n_tokens, n_seqs, n_outputs;
};

/* What comes back for an output. */
struct sampled_token {
    int32_t token; /* CHOICE_NOT_FINITE if a logit was infinite or NaN */
    float logprob; /* before penalties, mask and temperature; only if asked for */
    struct top_logprob {
        int32_t token; /* -1 once there are no more */
        float logprob;
    } top[TOP_LOGPROBS_MAX]; /* the first n_top: likeliest first, and of equals the lowest id */
};

enum { TOKEN_NOT_FINITE = -1 };
