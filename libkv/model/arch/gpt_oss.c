/*
 * gpt-oss: routed experts with a clamped SwiGLU, attention sinks, a sliding window in every other
 * layer, and biases throughout. The published experts are in MXFP4.
 */
#include "libkv/model/arch/moe.h"

#define OLLAMA_ARCHITECTURE "gptoss"

static bool is_ollamas(const struct hparams *hp)
{
    return strcmp(hp->family, OLLAMA_ARCHITECTURE) == 0;
}

static void use_yarn(struct hparams *hp, double factor, double original_context)
{
    struct rope rope = {ROPE_YARN,
                        hp->rope.dim,
                        .theta = hp->rope.theta,
                        .factor = factor,
                        .gain = rope_yarn_gain(factor, 1),
                        .original_context = original_context,
                        .beta_fast = 32,
                        .beta_slow = 1};
    hparams_set_rope(hp, rope);
}

/* A config without RoPE parameters means the published ones. Ollama's files do not name YaRN. */
static void amend_rope(struct key_reader *keys, struct hparams *hp)
{
    if (!keys->gguf) {
        if (!key_json(keys, JSON_KEY("rope_scaling")) &&
            !key_json(keys, JSON_KEY("rope_parameters")))
            use_yarn(hp, 32, 4096);
        return;
    }
    if (is_ollamas(hp) && !key_string(keys, GGUF_KEY("rope.scaling.type"), NULL)) {
        rope_require_original_context(keys, "YaRN");
        use_yarn(hp, hp->rope.factor, hp->rope.original_context);
    }
    hp->rope.truncates = false; /* as in the published config.json; GGUF has no key for it */
}

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    hp->has_qkv_bias = hp->has_output_bias = key_flag(keys, JSON_KEY("attention_bias"), true);
    hparams_read_window(keys, hp, 128);
    hparams_read_layer_types(keys, hp, 2);
    const char *count =
        key_json(keys, JSON_KEY("num_experts")) ? "num_experts" : "num_local_experts";
    hparams_read_experts(
        keys, hp,
        (struct expert_keys){.count = {count, 128}, .active = {"num_experts_per_tok", 4}});
    amend_rope(keys, hp);
}

static struct attention_block load_attention_with_sinks(struct builder *b, int rope)
{
    struct layer_shape shape = b->hp.attention;
    bool ollama = is_ollamas(&b->hp);
    struct attention_block block = {.rope = rope, .scale = 1 / sqrt(shape.head_dim)};
    block.norm = load_weight(b, MODULE("input_layernorm", "attn_norm"), 1, b->hp.width);
    load_qkv(b, &block);
    block.output = load_linear(b, MODULE("self_attn.o_proj", ollama ? "attn_out" : "attn_output"),
                               b->hp.width, shape.n_heads * shape.head_dim, b->hp.has_output_bias);
    struct module sinks = MODULE("self_attn.sinks", ollama ? "attn_sinks" : "attn_sinks.weight");
    block.sinks = load_tensor(b, sinks, 1, 1, shape.n_heads);
    return block;
}

static int build_experts(struct builder *b, int x)
{
    bool ollama = is_ollamas(&b->hp);
    struct module norm =
        MODULE("post_attention_layernorm", ollama ? "ffn_norm" : "post_attention_norm");
    x = build_rms_norm(b, load_weight(b, norm, 1, b->hp.width), x);
    struct moe_names names = {.router = "mlp.router",
                              .experts = "mlp.experts",
                              .interleaved = !b->keys.gguf || ollama,
                              .transposed = !checkpoint_is_mxfp4(b->checkpoint),
                              .has_bias = true};
    struct moe_block block = load_moe(b, names);
    block.clamp = key_number(&b->keys, JSON_KEY("swiglu_limit"), 7, 1e-6, 1e9);
    block.alpha = key_number(&b->keys, JSON_KEY("swiglu_alpha"), 1.702, 1e-6, 1e3);
    return build_moe(b, block, x, x);
}

static void build(struct builder *b)
{
    int rope = load_rope(b), x = build_embedding(b);
    while (builder_next_layer(b)) {
        x = build_residual(b, x, build_attention(b, load_attention_with_sinks(b, rope), x));
        x = build_residual(b, x, build_experts(b, x));
    }
    build_sample(b, build_logits(b, x));
}

const struct family gpt_oss_family = {
    .model_type = "gpt_oss",
    .gguf_architecture = "gpt-oss",
    .ollama_architecture = OLLAMA_ARCHITECTURE,
    .defaults = {.n_heads = 64,
                 .n_kv_heads = 8,
                 .head_dim = 64,
                 .context = 131072,
                 .norm_epsilon = 1e-5,
                 .rope_theta = 150000},
    .read_hparams = read_hparams,
    .build = build,
};
