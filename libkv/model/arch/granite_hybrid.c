/*
 * Granite 4.0's dense models. They are published under the type of its Mamba hybrids, with only
 * attention layers and no experts. GGUF stores them as plain granite.
 */
#include "libkv/model/arch/granite.h"

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    if (key_number(keys, JSON_KEY("num_local_experts"), 8, 0, INFINITY) > 0)
        key_fail(keys, ENOTSUP, "a mixture of experts is not supported");
    if (hparams_count_layers(keys, "attention") != hp->n_layers ||
        hparams_count_layers(keys, "linear_attention") > 0)
        key_fail(keys, ENOTSUP, "Mamba layers are not supported");
    hp->has_qkv_bias = hp->has_output_bias = key_flag(keys, JSON_KEY("attention_bias"), false);
    hp->mlp_width = key_count(keys, JSON_KEY("shared_intermediate_size"), 1024, MLP_WIDTH_MAX);
}

static int build_shared_mlp(struct builder *b, int x)
{
    struct mlp_block block = load_granite_shared_mlp(b, b->hp.mlp_width);
    block.norm = load_mlp_norm(b);
    return build_mlp(b, block, x);
}

static void build(struct builder *b)
{
    const char *positions = key_string(&b->keys, JSON_KEY("position_embedding_type"), "nope");
    build_granite(b, strcmp(positions, "rope") == 0 ? load_rope(b) : NO_ROPE, build_shared_mlp);
}

const struct family granite_hybrid_family = {
    .model_type = "granitemoehybrid",
    .read_hparams = read_hparams,
    .build = build,
};
