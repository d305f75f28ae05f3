/*
 * Checks that a back end's quantised matmuls give the `cpu` back end's bits (formats/dot.h), in a
 * program of random weights that has no operation whose bits may differ.
 */
#pragma once

#include "kernels/backend.h"
#include "libkv/selftest/test_experts.h"

struct same_bits {
    enum format format; /* quantised */
    int width;
    int mlp_width; /* The program is x + gated_mlp(x); or if this is 0, x + matmul(x). */
    enum activation activation;
    const int *batches;                /* the rows of each step, and then 0 */
    struct test_experts_shape experts; /* if there are any, each is such an MLP */
};

/*
 * False for `cpu` itself; for `ref`, which sums in doubles; and for every back end if this
 * processor has only the portable loops, which round differently.
 */
bool same_bits_applies(const struct backend_class *class);

/*
 * Sets *fraction to the fraction of the compared outputs that differ in any bit. A negative result
 * means that a back end failed, not that the two disagree.
 */
int same_bits_run(const struct same_bits *test, const struct backend_class *class,
                  const struct backend_config *config, float *fraction, struct error *error);
