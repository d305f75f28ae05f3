/* Qwen3-MoE and Qwen3-Coder: Qwen3 with routed experts in place of some or all of its MLPs. */
#include "libkv/model/arch/moe.h"
#include "libkv/model/arch/qwen3.h"

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    hp->has_qkv_bias = hp->has_output_bias = key_flag(keys, JSON_KEY("attention_bias"), false);
    /* Unlike dense Qwen3, it gives every layer the window. */
    if (key_flag(keys, JSON_KEY("use_sliding_window"), false))
        hparams_read_window(keys, hp, 4096);
    hparams_read_experts(keys, hp, qwen_expert_keys(keys, 128, 8, 768));
}

static int build_experts(struct builder *b, int x)
{
    if (!qwen_layer_has_experts(b))
        return build_dense_mlp(b, x);
    x = build_rms_norm(b, load_mlp_norm(b), x);
    struct moe_block block =
        load_moe(b, (struct moe_names){.router = "mlp.gate", .experts = "mlp.experts"});
    /* The converter drops this key, and llama.cpp always renormalises, as published models do. */
    block.renormalises =
        key_flag(&b->keys, KEY("norm_topk_prob", "expert_weights_norm"), b->checkpoint->gguf);
    return build_moe(b, block, x, x);
}

static void build(struct builder *b)
{
    build_qwen3(b, build_experts);
}

const struct family qwen3_moe_family = {
    .model_type = "qwen3_moe",
    .gguf_architecture = "qwen3moe",
    .defaults = {.context = 32768},
    .read_hparams = read_hparams,
    .build = build,
};
