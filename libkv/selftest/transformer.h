/* The program of a Llama-like decoder over made-up tensors, for testing back ends. */
#pragma once

#include "kernels/ir/program.h"

struct transformer_spec {
    int n_layers, width, mlp_width;
    int n_logits, vocab_size;
    struct layer_shape attention; /* Of three or more layers, the last has no window. */
    struct delta_shape delta; /* If it has heads, each layer starts with a Gated DeltaNet block. */
    int n_taps;
    float norm_epsilon;
    float rope_gain; /* 0 for no RoPE */
    bool has_biases, has_qk_norm, has_sinks;
    bool has_extras; /* It also uses the operations and attributes that Llama does not. */

    /* Makes a tensor that outlives the program. `name` is such as "q_proj.bias". */
    const struct tensor *(*make_tensor)(void *context, const char *name, int n_rows, int n_columns);
    void *context;
};

struct program transformer_build(const struct transformer_spec *spec);
