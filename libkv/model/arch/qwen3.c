/* Dense Qwen3: Llama with an RMSNorm of each head of Q and K. */
#include "libkv/model/arch/qwen3.h"

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    hp->has_qkv_bias = hp->has_output_bias = key_flag(keys, JSON_KEY("attention_bias"), false);
    hparams_read_qwen_window(keys, hp);
}

void build_qwen3(struct builder *b, int (*mlp)(struct builder *b, int x))
{
    int head_dim = b->hp.attention.head_dim;
    int rope = load_rope(b), x = build_embedding(b);
    while (builder_next_layer(b)) {
        struct attention_block attention = load_attention(b, rope);
        attention.q_norm = load_weight(b, MODULE("self_attn.q_norm", "attn_q_norm"), 1, head_dim);
        attention.k_norm = load_weight(b, MODULE("self_attn.k_norm", "attn_k_norm"), 1, head_dim);
        x = build_residual(b, x, build_attention(b, attention, x));
        x = build_residual(b, x, mlp(b, x));
    }
    build_sample(b, build_logits(b, x));
}

static void build(struct builder *b)
{
    build_qwen3(b, build_dense_mlp);
}

const struct family qwen3_family = {
    .model_type = "qwen3",
    .gguf_architecture = "qwen3",
    .defaults = {.head_dim = 128, .context = 32768},
    .read_hparams = read_hparams,
    .build = build,
};
