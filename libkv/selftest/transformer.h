/* The program of a Llama-like decoder over made-up tensors, for testing back ends. */
#pragma once

#include "libkv/selftest/test_experts.h"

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

    struct test_experts *experts; /* in place of the first layer's MLP, or NULL */

    tensor_maker *make_tensor;
    void *context;
};

struct program transformer_build(const struct transformer_spec *spec);
