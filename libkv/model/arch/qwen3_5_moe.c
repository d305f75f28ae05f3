/* Qwen3.5 to 3.8 with experts. Every layer has routed experts and a gated shared expert. */
#include "libkv/model/arch/qwen3_5.h"

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    qwen3_5_read_hparams(keys, hp);
    hparams_read_experts(keys, hp, qwen_expert_keys(keys, 256, 8, 512));
}

int qwen3_5_build_moe(struct builder *b, bool renormalises, int x)
{
    struct moe_block moe = load_moe(b, (struct moe_names){"mlp.gate", .experts = "mlp.experts"});
    /* llama.cpp's converter writes neither of these keys. The second is Ollama's. */
    renormalises = key_flag(&b->keys, GGUF_KEY("expert_weights_norm"), renormalises);
    moe.renormalises = key_flag(&b->keys, GGUF_KEY("norm_top_k_prob"), renormalises);
    int shared_width = key_count(
        &b->keys, KEY("shared_expert_intermediate_size", "expert_shared_feed_forward_length"),
        b->keys.gguf ? KEY_REQUIRED : 512.0, MLP_WIDTH_MAX);
    int routed = build_moe(b, moe, x, x);
    return EMIT(b, OP_ADD, .in = routed, .in2 = build_gated_shared_expert(b, shared_width, x));
}

static int build_layer_mlp(struct builder *b, int x)
{
    return qwen3_5_build_moe(b, true, x);
}

static void build(struct builder *b)
{
    qwen3_5_build(b, false, build_layer_mlp);
}

const struct family qwen3_5_moe_family = {
    .model_type = "qwen3_5_moe_text",
    .multimodal_type = "qwen3_5_moe",
    .gguf_architecture = "qwen35moe",
    .allows_partial_rope = true,
    .defaults = {QWEN3_5_DEFAULTS, .has_no_dense_mlp = true},
    .read_hparams = read_hparams,
    .build = build,
};
