/*
 * Qwen3-Next and Qwen3-Coder-Next: Qwen3.5 with experts, but with DeltaNet's projections stored
 * fused. Its keys may also give some layers a dense MLP.
 */
#include "libkv/model/arch/qwen3_5.h"

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    qwen3_5_read_hparams(keys, hp);
    hparams_read_experts(keys, hp, qwen_expert_keys(keys, 512, 10, 512));
}

static int build_layer_mlp(struct builder *b, int x)
{
    if (!qwen_layer_has_experts(b))
        return qwen3_5_build_dense_mlp(b, x);
    return qwen3_5_build_moe(b, key_flag(&b->keys, JSON_KEY("norm_topk_prob"), true), x);
}

static void build(struct builder *b)
{
    qwen3_5_build(b, true, build_layer_mlp);
}

const struct family qwen3_next_family = {
    .model_type = "qwen3_next",
    .gguf_architecture = "qwen3next",
    .allows_partial_rope = true,
    .defaults = {QWEN3_5_DEFAULTS},
    .read_hparams = read_hparams,
    .build = build,
};
