/*
 * Checks that a back end's logprobs have the same bits in any batch. A sequence is computed alone
 * in long chunks, and then again as decodes, drafts and uneven chunks among other sequences.
 */
#pragma once

#include "kernels/backend.h"

/*
 * Sets *difference to the fraction of logprobs whose bits changed. A negative result means that the
 * back end failed.
 */
int invariance_run(const struct program *program, const struct backend_class *class,
                   const struct backend_config *config, float *difference, struct error *error);
