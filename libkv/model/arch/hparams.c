#include "libkv/model/arch/hparams.h"

enum { WIDTH_MAX = 1 << 17, N_HEADS_MAX = 1024 };

static void refuse_other_models(struct key_reader *keys)
{
    static const struct unsupported_key unsupported[] = {
        {"is_causal", .neutral = true},
        {"per_layer_config", .neutral = NAN},
        {"transformers_weights", .neutral = NAN},
    };
    struct json_object *quantisation = json_get(keys->outer_json, "quantization_config")
                                           ?: json_get(keys->json, "quantization_config");
    if (quantisation)
        key_fail(keys, EINVAL,
                 "its weights are quantised (%s), which is not supported; use the unquantised "
                 "model, with --weights q8_0 if you wish",
                 json_get_string(quantisation, "quant_method") ?: "somehow");

    const char *activation = key_string(keys, JSON_KEY("hidden_act"), "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        key_fail(keys, EINVAL, "the activation '%s' is not supported", activation);

    if (key_number(keys, GGUF_KEY("expert_count"), 0, 0, INFINITY) > 0)
        key_fail(keys, ENOTSUP, "a mixture of experts is not supported");
    if (!key_flag(keys, GGUF_KEY("attention.causal"), true) ||
        key_number(keys, GGUF_KEY("pooling_type"), 0, -1, INFINITY) > 0)
        key_fail(keys, ENOTSUP, "it is a model for embeddings, not one that generates text");
    key_refuse(keys, unsupported, ARRAY_SIZE(unsupported));

    /* transformers ignores this silently, though whoever added it wanted a longer context. */
    if (json_get(keys->outer_json, "rope_scaling"))
        key_fail(keys, EINVAL, "rope_scaling has no effect outside text_config; move it there");
}

static struct layer_shape read_heads(struct key_reader *keys, int width, int default_dim)
{
    struct key heads = KEY("num_attention_heads", "attention.head_count");
    struct key kv_heads = KEY("num_key_value_heads", "attention.head_count_kv");
    struct key head_dim = KEY("head_dim", "attention.key_length");

    int n_heads = key_count(keys, heads, KEY_REQUIRED, N_HEADS_MAX);
    int n_kv_heads = key_count(keys, kv_heads, n_heads, N_HEADS_MAX);
    if (n_heads % n_kv_heads != 0)
        key_fail(keys, EINVAL, "%s (%d) does not divide %s (%d)", key_name(keys, kv_heads),
                 n_kv_heads, key_name(keys, heads), n_heads);

    default_dim = default_dim ?: width / n_heads;
    int dim = key_count(keys, head_dim, default_dim, WIDTH_MAX);
    if (dim < 2 || dim > KV_HEAD_DIM_MAX || dim % 2 != 0) {
        key_fail(keys, ENOTSUP, "%s is %d, not an even number up to %d", key_name(keys, head_dim),
                 dim, KV_HEAD_DIM_MAX);
        dim = 2;
    }
    if (key_count(keys, GGUF_KEY("attention.value_length"), dim, WIDTH_MAX) != dim)
        key_fail(keys, ENOTSUP, "keys and values of different lengths are not supported");
    return (struct layer_shape){n_heads, n_kv_heads, dim};
}

static void limit_context(struct hparams *hp, double limit)
{
    hp->context = (int)fmin(hp->context, limit);
}

void hparams_read(struct key_reader *keys, const struct hparam_defaults *defaults,
                  struct hparams *hp)
{
    /* llama.cpp has no defaults by family: it requires a key, or assumes Llama's value. */
    static const struct hparam_defaults gguf_defaults = {.norm_epsilon = KEY_REQUIRED};
    if (keys->gguf)
        defaults = &gguf_defaults;

    refuse_other_models(keys);
    hp->n_layers =
        key_count(keys, KEY("num_hidden_layers", "block_count"), KEY_REQUIRED, N_LAYERS_MAX);
    if (!keys->gguf)
        hp->n_vocab = key_count(keys, JSON_KEY("vocab_size"), KEY_REQUIRED, N_VOCAB_MAX);
    hp->width = key_count(keys, KEY("hidden_size", "embedding_length"), KEY_REQUIRED, WIDTH_MAX);
    hp->mlp_width = key_count(keys, KEY("intermediate_size", "feed_forward_length"), KEY_REQUIRED,
                              MLP_WIDTH_MAX);
    hp->attention = read_heads(keys, hp->width, defaults->head_dim);
    hp->norm_epsilon =
        (float)key_number(keys, KEY("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
                          nonzero_or(defaults->norm_epsilon, 1e-6), 0, 1);
    /* A multimodal config may say so at either level. */
    hp->ties_embeddings =
        key_flag(keys, JSON_KEY("tie_word_embeddings"), defaults->ties_embeddings) ||
        json_get_bool(keys->outer_json, "tie_word_embeddings", false);

    double context = key_number(keys, KEY("max_position_embeddings", "context_length"),
                                keys->gguf ? KEY_REQUIRED : defaults->context ?: 2048, 2, INFINITY);
    hp->rope = rope_read(keys, hp->attention.head_dim, context,
                         nonzero_or(defaults->rope_theta, 10000), defaults->original_context);
    if (hp->rope.scaling == ROPE_YARN)
        context = fmax(context, hp->rope.original_context * hp->rope.factor);
    hp->context = (int)fmin(context, CONTEXT_MAX);

    double window = key_number(keys, GGUF_KEY("attention.sliding_window"), 0, 0, INFINITY);
    if (window > 0)
        limit_context(hp, fmax(window, 2));
}

void hparams_read_biases(struct key_reader *keys, struct hparams *hp)
{
    hp->has_qkv_bias = hp->has_output_bias = key_flag(keys, JSON_KEY("attention_bias"), false);
    hp->has_mlp_bias = key_flag(keys, JSON_KEY("mlp_bias"), false);
}

void hparams_read_window(struct key_reader *keys, struct hparams *hp, double fallback)
{
    if (keys->gguf || json_object_object_get_ex(keys->json, "sliding_window", NULL))
        fallback = INFINITY;
    limit_context(hp, key_number(keys, JSON_KEY("sliding_window"), fallback, 2, INFINITY));
}

int hparams_count_layers(struct key_reader *keys, const char *word)
{
    struct json_object *types = key_json(keys, JSON_KEY("layer_types"));
    int n = 0;
    for (size_t i = 0; i < json_length(types); i++)
        n +=
            strstr(json_object_get_string(json_object_array_get_idx(types, i)) ?: "", word) != NULL;
    return types ? n : -1;
}

void hparams_read_qwen_window(struct key_reader *keys, struct hparams *hp)
{
    if (!key_flag(keys, JSON_KEY("use_sliding_window"), false))
        return;
    double n_full_layers = key_number(keys, JSON_KEY("max_window_layers"), 28, 0, 1e6);
    int n_sliding = hparams_count_layers(keys, "sliding");
    if (n_sliding < 0 ? n_full_layers < hp->n_layers : n_sliding > 0)
        hparams_read_window(keys, hp, 4096);
}
