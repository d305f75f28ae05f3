/*
 * Gemma 3: see gemma.h. Its norms multiply by 1 + weight. From 4B up it is wrapped with a vision
 * encoder, and its global layers stretch RoPE by 8.
 */
#include "libkv/model/arch/gemma.h"

enum { N_LAYERS_1B = 26, N_LAYERS_27B = 62, LONG_CONTEXT = 131072 };

static bool has_gguf_key(struct key_reader *keys, const char *name)
{
    return key_number(keys, GGUF_KEY(name), -1, -1, INFINITY) >= 0;
}

/* Ollama's files of the larger models do not record the stretch. */
static bool lacks_rope_scaling(struct key_reader *keys, const struct hparams *hp)
{
    if (!keys->gguf || has_gguf_key(keys, "rope.scaling.factor"))
        return false;
    bool is_ollamas = has_gguf_key(keys, "rope.local.freq_base") ||
                      !has_gguf_key(keys, "attention.layer_norm_rms_epsilon");
    return has_gguf_key(keys, "vision.block_count") || has_gguf_key(keys, "mm.tokens_per_image") ||
           (is_ollamas && hp->context >= LONG_CONTEXT);
}

/* As in transformers, the older `rope_scaling` amends the global layers' parameters. */
static struct rope read_global_rope(struct key_reader *keys, const struct hparams *hp)
{
    CLEANUP(json_object_putp) struct json_object *merged = json_object_new_object();
    struct json_object *sources[] = {gemma_rope_parameters(keys, false),
                                     key_json(keys, JSON_KEY("rope_scaling"))};
    for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
        if (json_object_is_type(sources[i], json_type_object)) {
            json_object_object_foreach (sources[i], name, value)
                json_object_object_add(merged, name, json_object_get(value));
        } else if (sources[i]) {
            key_fail(keys, EINVAL, "rope_scaling is not an object");
        }
    }
    double theta = key_number(keys, JSON_KEY("rope_theta"), 1e6, 2, 1e30);
    return gemma_read_rope(keys, hp, false, merged, hp->attention.head_dim, theta);
}

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    static const struct unsupported_key unsupported[] = {
        {"attn_logit_softcapping", .neutral = NAN},
    };
    key_refuse(keys, unsupported, ARRAY_SIZE(unsupported));
    gemma_read_hparams(keys, hp, 4096,
                       key_count(keys, JSON_KEY("sliding_window_pattern"), 6, INT32_MAX));
    hp->norm_offset = keys->gguf ? 0 : 1; /* The converters have added it. */
    hparams_set_rope(hp, read_global_rope(keys, hp));
    if (lacks_rope_scaling(keys, hp)) {
        hp->rope.scaling = ROPE_LINEAR;
        hp->rope.factor = 8;
    }
}

/* GGUF does not record the scale. Of the published models, only 27B's is not Llama's. */
static double read_score_scale(struct builder *b)
{
    struct layer_shape shape = b->hp.attention;
    if (!b->keys.gguf)
        return 1 / sqrt(key_number(&b->keys, JSON_KEY("query_pre_attn_scalar"), 256, 1e-6, 1e9));
    int size = b->hp.n_layers == N_LAYERS_27B ? b->hp.width / shape.n_heads : shape.head_dim;
    return nonzero_or(key_number(&b->keys, GGUF_KEY("attention.scale"), 0, 0, 1e9), 1 / sqrt(size));
}

/* transformers' wrapper applies no cap. Ollama's 1B file states one that the model does not have.
 */
static double read_logit_cap(struct builder *b)
{
    double cap = gemma_read_logit_cap(&b->keys);
    bool is_ollamas_1b =
        b->hp.n_layers == N_LAYERS_1B && has_gguf_key(&b->keys, "rope.local.freq_base");
    return b->keys.outer_json || is_ollamas_1b ? 0 : cap;
}

static void build(struct builder *b)
{
    int head_dim = b->hp.attention.head_dim, ropes[2];
    double theta = key_number(&b->keys, JSON_KEY("rope_local_base_freq"), 1e4, 2, 1e30);
    struct json_object *parameters = gemma_rope_parameters(&b->keys, true);
    gemma_load_ropes(b, gemma_read_rope(&b->keys, &b->hp, true, parameters, head_dim, theta),
                     ropes);
    double scale = read_score_scale(b);

    int x = build_scale(b, sqrt(b->hp.width), build_embedding(b));
    while (builder_next_layer(b)) {
        struct attention_block attention = load_attention(b, ropes[b->hp.is_sliding[b->layer]]);
        attention.k_norm = load_weight(b, MODULE("self_attn.k_norm", "attn_k_norm"), 1, head_dim);
        attention.scale = scale;
        x = gemma_add_attention(b, attention, x);
        x = gemma_add_mlp(b, x, gemma_build_mlp(b, x));
    }
    gemma_build_end(b, read_logit_cap(b), x);
}

const struct family gemma3_family = {
    .model_type = "gemma3_text",
    .multimodal_type = "gemma3",
    .gguf_architecture = "gemma3",
    .defaults = {GEMMA_DEFAULTS, .n_vocab = 262208, .context = LONG_CONTEXT},
    .read_hparams = read_hparams,
    .build = build,
};
