/* Granite MoE: Granite with routed experts in place of each MLP. */
#include "libkv/model/arch/granite.h"
#include "libkv/model/arch/moe.h"

void granite_moe_read_hparams(struct key_reader *keys, struct hparams *hp)
{
    hp->has_qkv_bias = hp->has_output_bias = key_flag(keys, JSON_KEY("attention_bias"), false);
    hparams_read_experts(keys, hp,
                         (struct expert_keys){.count = {"num_local_experts", 8},
                                              .active = {"num_experts_per_tok", 2}});
}

/* Published checkpoints have older names than transformers now gives the same tensors. */
static struct moe_names find_names(const struct builder *b)
{
    struct moe_names names = {.router = "block_sparse_moe.router",
                              .experts = "block_sparse_moe.experts"};
    if (!b->checkpoint->gguf && !has_weight(b, MODULE(names.router, NULL))) {
        names.router = "block_sparse_moe.router.layer";
        names.gate_up = "block_sparse_moe.input_linear.weight";
        names.down = "block_sparse_moe.output_linear.weight";
    }
    return names;
}

static int build_experts(struct builder *b, int x)
{
    x = build_rms_norm(b, load_mlp_norm(b), x);
    int routed = build_moe(b, load_moe(b, find_names(b)), x, x);

    /* transformers reads this key only for granitemoeshared, which GGUF stores as this family. */
    bool may_share = b->checkpoint->gguf || strcmp(b->hp.family, "granitemoeshared") == 0;
    struct key key = KEY("shared_intermediate_size", "expert_shared_feed_forward_length");
    int n_shared = may_share ? (int)key_number(&b->keys, key, 0, 0, MLP_WIDTH_MAX) : 0;
    if (n_shared == 0)
        return routed;
    int shared = build_mlp(b, load_granite_shared_mlp(b, n_shared), x);
    return EMIT(b, OP_ADD, .in = routed, .in2 = shared);
}

void build_granite_moe(struct builder *b)
{
    build_granite(b, load_granite_rope(b), build_experts);
}

const struct family granite_moe_family = {
    .model_type = "granitemoe",
    .gguf_architecture = "granitemoe",
    .gguf_interleaves_heads = true,
    .read_hparams = granite_moe_read_hparams,
    .build = build_granite_moe,
};
