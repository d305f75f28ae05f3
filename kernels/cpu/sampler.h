/* The CPU's sampler: what struct sampling specifies, in a few passes over the logits. */
#pragma once

#include "kernels/cpu/loops.h"

/* A sampler is scratch memory, so each thread needs its own. */
struct sampler;

struct sampler *sampler_new(const struct loops *loops, int n_logits, int vocab_size);
void sampler_free(struct sampler *sampler);

/* `logits` is [n_logits]. */
struct sampled_token sampler_run(struct sampler *sampler, const struct batch_output *output,
                                 const float *logits);
