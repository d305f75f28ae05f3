/*
 * Phi-3 and Phi-4: Llama with Q, K and V stored as one matrix, and gate and up as another.
 * Phi-4-mini rotates only a part of each head. The matrices are sliced by rows, which copies
 * nothing and leaves the back ends free to fuse the projections in their own way.
 */
#include "libkv/model/arch/decoder.h"

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    hparams_read_window(keys, hp, 0);
}

static struct attention_block load_fused_attention(struct builder *b, int rope)
{
    struct layer_shape shape = b->hp.attention;
    int n_q = shape.n_heads * shape.head_dim, n_kv = shape.n_kv_heads * shape.head_dim;
    struct attention_block block = load_attention_without_qkv(b, rope);
    const struct tensor *qkv =
        load_weight(b, MODULE("self_attn.qkv_proj", "attn_qkv"), n_q + 2 * n_kv, b->hp.width);
    block.q = slice_linear(b, qkv, 0, n_q);
    block.k = slice_linear(b, qkv, n_q, n_kv);
    block.v = slice_linear(b, qkv, n_q + n_kv, n_kv);
    return block;
}

static struct mlp_block load_fused_mlp(struct builder *b)
{
    int n = b->hp.mlp_width;
    struct mlp_block block = load_mlp_without_gate_up(b);
    const struct tensor *gate_up =
        load_weight(b, MODULE("mlp.gate_up_proj", "ffn_up"), 2 * n, b->hp.width);
    block.gate = slice_linear(b, gate_up, 0, n);
    block.up = slice_linear(b, gate_up, n, n);
    return block;
}

static void build(struct builder *b)
{
    int rope = load_rope(b), x = build_embedding(b);
    while (builder_next_layer(b)) {
        struct attention_block attention = load_fused_attention(b, rope);
        x = build_layer(b, attention, load_fused_mlp(b), x);
    }
    build_sample(b, build_logits(b, x));
}

const struct family phi3_family = {
    .model_type = "phi3",
    .gguf_architecture = "phi3",
    .allows_partial_rope = true,
    .defaults = {.context = 4096, .original_context = 4096, .norm_epsilon = 1e-5},
    .read_hparams = read_hparams,
    .build = build,
};
