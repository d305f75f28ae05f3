/* Sampling as batch.h describes it, in a few passes over the logits and without sorting them. */
#pragma once

#include "kernels/cpu/loops.h"

/* Scratch memory, for one thread. */
struct sampler;

struct sampler *sampler_new(const struct loops *loops, int n_logits, int vocab_size);
void sampler_free(struct sampler *sampler);

struct sampled_token sampler_choose(struct sampler *sampler, const struct batch_output *output,
                                    const float *logits);
