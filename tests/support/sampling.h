/* Random settings and logits for testing a sampler, with the extremes among them. */
#pragma once

#include <math.h>

#include "common/base/bits.h"
#include "common/base/macros.h"
#include "kernels/ir/token_counts.h"
#include "tests/support/unit.h"

#define PICK(random, ...) \
    ((const float[]){__VA_ARGS__}[random_below(random, ARRAY_SIZE(((const float[]){__VA_ARGS__})))])

static inline struct sampling random_sampling(uint64_t *random)
{
    struct sampling sampling = {.seed = *random, .logprobs = true};
    sampling.temperature = PICK(random, 0, 1e-9F, 1e-5F, 0.3F, 1, 1, 100);
    sampling.top_k = (int)PICK(random, 0, 0, 1, 2, 40, 900, 5000);
    sampling.top_p = PICK(random, 1, 1, 0, 1e-9F, 0.31F, 0.93F, 0.9999F);
    sampling.min_p = PICK(random, 0, 0, 0.05F, 1);
    sampling.repeat_penalty = PICK(random, 1, 1, 0.5F, 1.3F);
    sampling.presence_penalty = PICK(random, 0, 0, -1, 2);
    sampling.frequency_penalty = PICK(random, 0, 0, 0.7F);
    sampling.n_top = (int)PICK(random, 0, 0, 0, 1, 3, TOP_LOGPROBS_MAX);
    sampling.penalty_window = (int)PICK(random, 0, 0, 1, 64, 500, 1e6F);
    return sampling;
}

/* Counts the history in pieces, and may leave out its last tokens, as for a draft's row. */
static inline void random_counts(uint64_t *random, struct batch_output *output,
                                 struct token_counts *counts, int vocab_size)
{
    int end = output->n_history - (int)PICK(random, 0, 0, 1, PAGE_TOKENS - 1);
    while (counts->n_history < end) {
        int n = counts->n_history + (int)random_below(random, 200);
        token_counts_update(counts, output, MIN(n, end), vocab_size);
    }
    output->counts = counts;
}

/* Returns NULL for no mask, or `room` filled with a mask that allows from one token to all `n`. */
static inline const uint32_t *random_mask(uint64_t *random, uint32_t *room, int n)
{
    float percent = PICK(random, -1, -1, -1, 0, 1, 50, 97, 100);
    for (int i = 0; i < n; i++)
        ((float)random_below(random, 100) < percent ? bits_add : bits_remove)(room, i);
    bits_add(room, random_below(random, n));
    return percent < 0 ? NULL : room;
}

/* Checks the mask and the top logprobs, which must hold even if the two drew different tokens. */
static inline void assert_chose_fairly(const struct batch_output *output,
                                       const struct sampled_token *got,
                                       const struct sampled_token *expected)
{
    if (expected->token == TOKEN_NOT_FINITE || output->score)
        return;
    assert_true(!output->mask || bits_has(output->mask, got->token));
    for (int i = 0; output->sampling.logprobs && i < output->sampling.n_top; i++) {
        assert_int_equal(got->top[i].token, expected->top[i].token);
        assert_true(fabsf(got->top[i].logprob - expected->top[i].logprob) < 1e-4F);
    }
}

static inline void random_logits(uint64_t *random, float *logits, int n)
{
    float spread = PICK(random, 0, 1, 10, 200);
    bool with_ties = random_below(random, 3) == 0;
    for (int i = 0; i < n; i++) {
        logits[i] = random_signed(random) * spread;
        logits[i] = with_ties ? roundf(logits[i]) : logits[i];
    }
}
