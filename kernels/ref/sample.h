/* Sampling as batch.h describes it, by the plainest means. */
#pragma once

#include "kernels/ir/batch.h"

struct ref_candidate {
    double weight;
    int32_t token, n_seen, n_replied;
};

/* `scratch` has room for n_choices. */
struct sampled_token ref_sample(const struct batch_output *output, const float *logits,
                                int n_logits, int vocab_size, struct ref_candidate *scratch);
