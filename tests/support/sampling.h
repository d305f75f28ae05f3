/* Random settings and logits for testing a sampler, with the extremes among them. */
#pragma once

#include <math.h>

#include "base/macros.h"
#include "kernels/batch.h"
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
    return sampling;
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
