/* A model's architecture, as config.json or the GGUF keys give it, checked, with transformers'
 * defaults. */
#pragma once

#include "common/base/error.h"
#include "libkv/model/arch/rope.h"

enum { CONTEXT_MAX = 1 << 21, N_VOCAB_MAX = 1 << 22 };

struct config {
    const char *family;
    int n_layers, n_vocab, width, mlp_width;
    struct layer_shape attention;
    bool qkv_bias, output_bias, mlp_bias, qk_norm, tied;
    enum format format; /* that the weights are said to have */
    float norm_epsilon;
    struct rope rope;
    int context; /* no longer than a sliding window that is in use */
};

int config_load(const char *folder, struct config *out, struct error *error);
