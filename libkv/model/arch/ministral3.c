/*
 * Ministral 3 and Devstral 2: Mistral with YaRN, and with queries that are scaled up by their
 * position beyond the original context. GGUF's mistral3 also holds Mistral Small 3.1 and 3.2, which
 * have neither.
 */
#include "libkv/model/arch/decoder.h"

/* For the settings that Ollama's converter names differently from llama.cpp's. */
static double read_either(struct key_reader *keys, struct key key, const char *ollama_name,
                          double fallback)
{
    return key_number(keys, key, key_number(keys, GGUF_KEY(ollama_name), fallback, 0, 1e6), 0, 1e6);
}

static void read_gguf_yarn(struct key_reader *keys, struct rope *rope)
{
    rope->beta_fast = nonzero_or(key_number(keys, GGUF_KEY("rope.scaling.beta_fast"), 0, 0, 1e6),
                                 rope->beta_fast);
    rope->beta_slow = nonzero_or(key_number(keys, GGUF_KEY("rope.scaling.beta_slow"), 0, 0, 1e6),
                                 rope->beta_slow);

    /* In the published models both magnitudes are 1, which cancels YaRN's usual gain. */
    double mscale = key_number(keys, GGUF_KEY("rope.scaling.mscale"), 0, 0, 1e3);
    double all_dim = read_either(keys, GGUF_KEY("rope.scaling.yarn_log_multiplier"),
                                 "rope.scaling.mscale_all_dim", mscale);
    if (all_dim > 0)
        rope->gain *= rope_yarn_gain(rope->factor, nonzero_or(mscale, 1)) /
                      rope_yarn_gain(rope->factor, all_dim) / rope_yarn_gain(rope->factor, 1);
}

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    hparams_read_window(keys, hp, 0);
    if (keys->gguf && hp->rope.scaling == ROPE_YARN)
        read_gguf_yarn(keys, &hp->rope);
}

static void build(struct builder *b)
{
    struct key beta = rope_key(&b->keys, "llama_4_scaling_beta", "attention.temperature_scale");
    double position_factor =
        read_either(&b->keys, beta, "rope.scaling_beta", b->keys.gguf ? 0 : KEY_REQUIRED);
    if (position_factor != 0)
        rope_require_original_context(&b->keys, "the scaling of queries");

    int rope = load_rope(b), x = build_embedding(b);
    while (builder_next_layer(b)) {
        struct attention_block attention = load_attention(b, rope);
        attention.position_factor = position_factor;
        attention.position_period = (int)fmin(b->hp.rope.original_context, CONTEXT_MAX);
        x = build_layer(b, attention, load_mlp(b), x);
    }
    build_sample(b, build_logits(b, x));
}

const struct family ministral3_family = {
    .model_type = "ministral3",
    .multimodal_type = "mistral3",
    .gguf_architecture = "mistral3",
    .gguf_interleaves_heads = true,
    .defaults = {.head_dim = 128, .context = 262144, .norm_epsilon = 1e-5},
    .read_hparams = read_hparams,
    .build = build,
};
