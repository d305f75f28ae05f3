/*
 * Dense Qwen3.5 to 3.8. Most layers have Gated DeltaNet in place of attention. The others have
 * Qwen3's attention, with RoPE on a part of each head and a gate on the output. The multimodal
 * RoPE's sections all have the same position for text, which makes it ordinary RoPE.
 */
#include "libkv/model/arch/qwen3_5.h"

#include "common/base/alloc.h"
#include "libkv/model/arch/delta_net.h"

#define N_MTP_LAYERS GGUF_KEY("nextn_predict_layers")

void qwen3_5_read_hparams(struct key_reader *keys, struct hparams *hp)
{
    /* transformers reads neither of these, but the makers' own code does. */
    key_refuse(keys, &(struct unsupported_key){"attn_output_gate", .neutral = true}, 1);
    const char *gate = key_string(keys, JSON_KEY("output_gate_type"), "silu");
    if (strcmp(gate, "silu") != 0 && strcmp(gate, "swish") != 0)
        key_fail(keys, ENOTSUP, "the output_gate_type '%.64s' is not supported", gate);

    hp->has_qkv_bias = hp->has_output_bias = key_flag(keys, JSON_KEY("attention_bias"), false);
    hp->norm_offset = keys->gguf ? 0 : 1;
    hp->n_layers -= (int)key_number(keys, N_MTP_LAYERS, 0, 0, hp->n_layers - 1);
}

static bool is_recurrent_layer(struct builder *b)
{
    if (b->checkpoint->gguf)
        return has_gguf_delta_net(b);
    struct json_object *types = key_json(&b->keys, JSON_KEY("layer_types"));
    if (!types)
        return (b->layer + 1) %
               key_count(&b->keys, JSON_KEY("full_attention_interval"), 4, N_LAYERS_MAX);
    if (json_length(types) != (size_t)b->hp.n_layers) {
        key_fail(&b->keys, EINVAL, "layer_types is not a list of %d types", b->hp.n_layers);
        return false;
    }
    const char *type = json_object_get_string(json_object_array_get_idx(types, b->layer)) ?: "null";
    bool is_recurrent = strcmp(type, "linear_attention") == 0 || strcmp(type, "mamba") == 0;
    if (!is_recurrent && strcmp(type, "full_attention") != 0 && strcmp(type, "attention") != 0)
        key_fail(&b->keys, ENOTSUP, "layer_types has '%.64s', which is not supported", type);
    return is_recurrent;
}

static int build_gated_attention(struct builder *b, int rope, int x)
{
    struct layer_shape s = b->hp.attention;
    struct attention_block block = load_attention_without_qkv(b, rope);
    block.has_output_gate = true;
    block.q = load_heads(b, MODULE("self_attn.q_proj", "attn_q"), 2 * s.n_heads);
    block.k = load_heads(b, MODULE("self_attn.k_proj", "attn_k"), s.n_kv_heads);
    block.v = load_heads(b, MODULE("self_attn.v_proj", "attn_v"), s.n_kv_heads);
    block.q_norm = load_weight(b, MODULE("self_attn.q_norm", "attn_q_norm"), 1, s.head_dim);
    block.k_norm = load_weight(b, MODULE("self_attn.k_norm", "attn_k_norm"), 1, s.head_dim);
    return build_attention(b, block, x);
}

/* Multi-token prediction only drafts tokens, so leaving its layers out changes no reply. */
static void skip_mtp_tensors(struct builder *b)
{
    gguf_model_skip(b->checkpoint->gguf, "mtp."); /* Ollama's names */
    int n = (int)key_number(&b->keys, N_MTP_LAYERS, 0, 0, N_LAYERS_MAX);
    for (int i = 0; i < n; i++) {
        CLEANUP(freep) char *prefix = xasprintf("blk.%d.", b->hp.n_layers + i);
        gguf_model_skip(b->checkpoint->gguf, prefix);
    }
}

void qwen3_5_build(struct builder *b, bool is_fused, qwen3_5_mlp *build_layer_mlp)
{
    struct delta_net_size size = read_delta_net_size(b);
    int rope = load_rope(b), x = build_embedding(b);
    while (builder_next_layer(b)) {
        int branch = is_recurrent_layer(b) ? build_delta_net(b, size, is_fused, x)
                                           : build_gated_attention(b, rope, x);
        x = build_residual(b, x, branch);
        const struct tensor *norm = load_weight(
            b, MODULE("post_attention_layernorm", "post_attention_norm"), 1, b->hp.width);
        x = build_residual(b, x, build_layer_mlp(b, build_rms_norm(b, norm, x)));
    }
    if (b->program.n_layers == 0)
        key_fail(&b->keys, ENOTSUP, "a model without a layer of full attention is not supported");
    build_sample(b, build_logits(b, x));
    if (b->checkpoint->gguf)
        skip_mtp_tensors(b);
}

int qwen3_5_build_dense_mlp(struct builder *b, int x)
{
    return build_mlp(b, load_mlp_without_norm(b), x);
}

static void build(struct builder *b)
{
    qwen3_5_build(b, false, qwen3_5_build_dense_mlp);
}

const struct family qwen3_5_family = {
    .model_type = "qwen3_5_text",
    .multimodal_type = "qwen3_5",
    .gguf_architecture = "qwen35",
    .allows_partial_rope = true,
    .defaults = {QWEN3_5_DEFAULTS},
    .read_hparams = qwen3_5_read_hparams,
    .build = build,
};
