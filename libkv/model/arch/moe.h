/*
 * The mixture-of-experts block, which families share. A router gives each token a logit for each
 * expert. The token passes through the experts with the highest logits, whose outputs are summed
 * with the softmax of those logits as weights.
 */
#pragma once

#include "libkv/model/arch/decoder.h"

/* How a folder stores a layer's experts. GGUF has the same names for every family. */
struct moe_names {
    const char *router;  /* its module, as "mlp.gate" */
    const char *experts; /* their module, as "mlp.experts" */

    /* The full names of the 3-D tensors, if not EXPERTS.gate_up_proj and EXPERTS.down_proj. */
    const char *gate_up, *down;
    bool interleaved, transposed; /* of the 3-D tensors: see struct experts */
    bool has_bias;                /* The router has, and the 3-D tensors have NAME_bias. */
};

struct moe_block {
    struct linear router;
    bool renormalises;                  /* The chosen experts' weights sum to 1. The default. */
    const struct tensor *expert_scales; /* a further factor in each expert's weight, or NULL */
    const struct experts *experts;
    enum activation activation; /* SiLU by default */
    double clamp, alpha;        /* gpt-oss's clamped SwiGLU, unless `clamp` is 0: see op.h */
};

/* The current layer's block, in the sizes that hparams_read_experts() has read. */
struct moe_block load_moe(struct builder *b, struct moe_names names);

/* The block has no norm. The experts read `x`, and the router `router_input`, usually `x` too. */
int build_moe(struct builder *b, struct moe_block block, int x, int router_input);

/* Qwen's shared expert, which every token passes through: mlp(x) * sigmoid(gate(x)). No norm. */
int build_gated_shared_expert(struct builder *b, int hidden_width, int x);

/* Qwen's keys for hparams_read_experts(), with these defaults. */
struct expert_keys qwen_expert_keys(const struct key_reader *keys, int count, int active,
                                    int width);

/* False if `mlp_only_layers` or `decoder_sparse_step` gives the current layer a dense MLP. */
bool qwen_layer_has_experts(struct builder *b);
