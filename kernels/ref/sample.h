/* Sampling as batch.h describes it, by the plainest means. */
#pragma once

#include "kernels/batch.h"

struct ref_candidate {
    double weight;
    int32_t token, n_seen, n_replied;
};

/* `scratch` has room for n_choices. */
struct choice ref_sample(const struct batch_output *output, const float *logits, int n_logits,
                         int n_choices, struct ref_candidate *scratch);
