/* Dense Granite: Llama with constants that scale its embeddings, branches, scores and logits. */
#include "libkv/model/arch/granite.h"

/* config.json's default is 1 for all four. GGUF leaves a constant out, or makes it 0, for none. */
static double read_constant(struct builder *b, struct key key, double none)
{
    if (b->keys.gguf)
        return nonzero_or(key_number(&b->keys, key, 0, 0, 1e9), none);
    return key_number(&b->keys, key, 1, 1e-9, 1e9);
}

void build_granite(struct builder *b, int rope, int (*mlp)(struct builder *b, int x))
{
    double embedding_scale = read_constant(b, KEY("embedding_multiplier", "embedding_scale"), 1);
    double branch_scale = read_constant(b, KEY("residual_multiplier", "residual_scale"), 1);
    double logit_divisor = read_constant(b, KEY("logits_scaling", "logit_scale"), 1);
    double score_scale = read_constant(b, KEY("attention_multiplier", "attention.scale"),
                                       1 / sqrt(b->hp.attention.head_dim));

    int x = build_scale(b, embedding_scale, build_embedding(b));
    while (builder_next_layer(b)) {
        struct attention_block attention = load_attention(b, rope);
        attention.scale = score_scale;
        x = build_residual(b, x, build_scale(b, branch_scale, build_attention(b, attention, x)));
        x = build_residual(b, x, build_scale(b, branch_scale, mlp(b, x)));
    }
    build_sample(b, build_scale(b, 1 / logit_divisor, build_logits(b, x)));
}

struct mlp_block load_granite_shared_mlp(struct builder *b, int n)
{
    int width = b->hp.width;
    struct mlp_block block = {.activation = ACTIVATION_SILU};
    if (b->checkpoint->gguf) {
        block.gate = load_linear(b, MODULE(NULL, "ffn_gate_shexp"), n, width, false);
        block.up = load_linear(b, MODULE(NULL, "ffn_up_shexp"), n, width, false);
    } else {
        const struct tensor *gate_up =
            load_weight(b, MODULE("shared_mlp.input_linear", NULL), 2 * n, width);
        block.gate = slice_linear(b, gate_up, 0, n);
        block.up = slice_linear(b, gate_up, n, n);
    }
    block.down =
        load_linear(b, MODULE("shared_mlp.output_linear", "ffn_down_shexp"), width, n, false);
    return block;
}

int load_granite_rope(struct builder *b)
{
    /* llama.cpp borrows this key to say whether a Granite model has RoPE. */
    return key_flag(&b->keys, GGUF_KEY("rope.scaling.finetuned"), true) ? load_rope(b) : NO_ROPE;
}

static void build(struct builder *b)
{
    build_granite(b, load_granite_rope(b), build_dense_mlp);
}

const struct family granite_family = {
    .model_type = "granite",
    .gguf_architecture = "granite",
    .gguf_interleaves_heads = true,
    .read_hparams = hparams_read_biases,
    .build = build,
};
