/* The specification of sampling (struct sampling): it sorts the whole vocabulary, in doubles. */
#pragma once

#include "kernels/ir/batch.h"

struct ref_candidate {
    double weight;
    int32_t token, n_seen, n_replied;
};

/* `logits` is [n_logits], and `scratch` is [vocab_size]. */
struct sampled_token ref_sample(const struct batch_output *output, const float *logits,
                                int n_logits, int vocab_size, struct ref_candidate *scratch);
