/* Random valid programs, for the property test that back ends agree with ref. */
#pragma once

#include "tests/support/random_model.h"

/*
 * Builds a model whose program has operations of any kind, with any attributes, over any earlier
 * values. It often has the patterns that back ends fuse, and as often spoils them: by a step that
 * is missing or different, or by a further reader of a value inside. Every value reaches the
 * logits.
 */
void random_program_init(struct random_model *model, uint64_t seed, int format);

/* The largest difference between two runs' logprobs; infinite if one is NaN. */
float results_distance(const struct random_model *model, results a, results b);
