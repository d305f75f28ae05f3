/* Rotary position embeddings, and the ways in which models stretch them to longer contexts. */
#pragma once

#include "kernels/ir/program.h"

enum rope_scaling { ROPE_PLAIN, ROPE_LINEAR, ROPE_LLAMA3, ROPE_YARN };

struct rope {
    enum rope_scaling scaling;
    double theta, factor;
    double original_context;
    double low_freq_factor, high_freq_factor; /* llama3 */
    double beta_fast, beta_slow, gain;        /* YaRN */
    bool truncate;
    float divisors[KV_HEAD_DIM_MAX / 2]; /* of each frequency besides, where not 0 */
};

/* YaRN's gain for a stretch of `factor`. */
double rope_yarn_gain(double factor, double mscale);

struct rope_table rope_make_table(const struct rope *rope, int dim);
