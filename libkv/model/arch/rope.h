/*
 * Rotary position embeddings (RoPE), and the ways in which models stretch them to longer contexts.
 *
 * Linear scaling divides every frequency by `factor`. Llama 3's scaling and YaRN divide only the
 * low frequencies, leave the high ones, and interpolate between. LongRoPE has a learnt divisor for
 * each frequency. YaRN and LongRoPE also sharpen attention, by a gain on the sines and cosines.
 * Proportional RoPE is linear scaling in which the lowest frequencies are zero.
 */
#pragma once

#include "kernels/ir/program.h"
#include "libkv/model/load/keys.h"

enum rope_scaling {
    ROPE_PLAIN,
    ROPE_LINEAR,
    ROPE_LLAMA3,
    ROPE_YARN,
    ROPE_LONGROPE,
    ROPE_PROPORTIONAL
};

struct rope {
    enum rope_scaling scaling;
    int dim;     /* how many of a head's values rotate */
    int n_still; /* proportional: the frequencies that are zero */
    double theta, factor, gain;
    double original_context;                  /* that the model was trained on before scaling */
    double low_freq_factor, high_freq_factor; /* Llama 3 */
    double beta_fast, beta_slow;              /* YaRN */
    bool truncates;                           /* YaRN: the ramp's ends are rounded */
};

/* `context` is the one that the model's keys give. The defaults are struct hparam_defaults's. */
struct rope rope_read(struct key_reader *keys, int head_dim, double context, double default_theta,
                      double default_original_context, double default_share);

/* Fails unless the keys state the original context, for which `feature` has no safe default. */
void rope_require_original_context(struct key_reader *keys, const char *feature);

/* A key whose JSON name is within `rope_scaling` or, without that, `rope_parameters`. */
struct key rope_key(const struct key_reader *keys, const char *json_name, const char *gguf_name);

/* YaRN's gain for a stretch of `factor`. */
double rope_yarn_gain(double factor, double mscale);

/* `divisors` further divide the dim / 2 frequencies; it may be NULL. */
struct rope_table rope_make_table(const struct rope *rope, const float *divisors);
