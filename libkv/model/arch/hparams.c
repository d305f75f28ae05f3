#include "libkv/model/arch/hparams.h"

#include "libkv/model/load/scaled.h"

enum { WIDTH_MAX = 1 << 17, N_HEADS_MAX = 1024 };

static void refuse_other_models(struct key_reader *keys, const struct hparam_defaults *defaults)
{
    static const struct unsupported_key unsupported[] = {
        {"is_causal", .neutral = true},
        {"transformers_weights", .neutral = NAN},
    };
    static const struct unsupported_key per_layer = {"per_layer_config", .neutral = NAN};
    if (!defaults->layers_differ)
        key_refuse(keys, &per_layer, 1);
    struct json_object *quantisation = json_get(keys->outer_json, "quantization_config")
                                           ?: json_get(keys->json, "quantization_config");
    if (scaled_method(quantisation) == SCALED_UNSUPPORTED)
        key_fail(keys, EINVAL,
                 "its weights are quantised (%s), which is not supported; use the unquantised "
                 "model, with --weights q8_0 if you wish, or an FP8 or GGUF one",
                 json_get_string(quantisation, "quant_method") ?: "somehow");

    const char *activation = key_string(keys, JSON_KEY("hidden_act"), "silu");
    if (!defaults->activation_is_gelu && strcmp(activation, "silu") != 0 &&
        strcmp(activation, "swish") != 0)
        key_fail(keys, EINVAL, "the activation '%s' is not supported", activation);

    if (!key_flag(keys, GGUF_KEY("attention.causal"), true) ||
        key_number(keys, GGUF_KEY("pooling_type"), 0, -1, INFINITY) > 0)
        key_fail(keys, ENOTSUP, "it is a model for embeddings, not one that generates text");
    key_refuse(keys, unsupported, ARRAY_SIZE(unsupported));

    /* transformers ignores this silently, though whoever added it wanted a longer context. */
    if (json_get(keys->outer_json, "rope_scaling"))
        key_fail(keys, EINVAL, "rope_scaling has no effect outside text_config; move it there");
}

static double or_required(double fallback)
{
    return fallback != 0 ? fallback : KEY_REQUIRED;
}

static struct layer_shape read_heads(struct key_reader *keys, int width,
                                     const struct hparam_defaults *defaults)
{
    struct key heads = KEY("num_attention_heads", "attention.head_count");
    struct key kv_heads = KEY("num_key_value_heads", "attention.head_count_kv");
    struct key head_dim = KEY("head_dim", "attention.key_length");
    kv_heads.skips_zeros = defaults->has_recurrent_layers;

    int n_heads = key_count(keys, heads, or_required(defaults->n_heads), N_HEADS_MAX);
    if (defaults->layers_differ)
        return (struct layer_shape){.n_heads = n_heads};
    int n_kv_heads = key_count(keys, kv_heads, defaults->n_kv_heads ?: n_heads, N_HEADS_MAX);
    if (n_heads % n_kv_heads != 0)
        key_fail(keys, EINVAL, "%s (%d) does not divide %s (%d)", key_name(keys, kv_heads),
                 n_kv_heads, key_name(keys, heads), n_heads);

    int default_dim = defaults->head_dim ?: width / n_heads;
    int dim = key_count(keys, head_dim, default_dim, WIDTH_MAX);
    if (dim < 2 || dim > KV_HEAD_DIM_MAX || dim % 2 != 0) {
        key_fail(keys, ENOTSUP, "%s is %d, not an even number up to %d", key_name(keys, head_dim),
                 dim, KV_HEAD_DIM_MAX);
        dim = 2;
    }
    if (key_count(keys, GGUF_KEY("attention.value_length"), dim, WIDTH_MAX) != dim)
        key_fail(keys, ENOTSUP, "keys and values of different lengths are not supported");
    return (struct layer_shape){n_heads, n_kv_heads, dim, .window = 0};
}

void hparams_set_rope(struct hparams *hp, struct rope rope)
{
    hp->rope = rope;
    if (rope.scaling == ROPE_YARN)
        hp->context =
            (int)fmin(fmax(hp->context, rope.original_context * rope.factor), CONTEXT_MAX);
}

void hparams_read(struct key_reader *keys, const struct hparam_defaults *defaults,
                  struct hparams *hp)
{
    /* llama.cpp has no defaults by family: it requires a key, or assumes Llama's value. */
    const struct hparam_defaults gguf_defaults = {
        .norm_epsilon = or_required(defaults->gguf_norm_epsilon),
        .has_own_rope = defaults->has_own_rope,
        .layers_differ = defaults->layers_differ,
        .has_recurrent_layers = defaults->has_recurrent_layers,
        .has_no_dense_mlp = defaults->has_no_dense_mlp};
    if (keys->gguf)
        defaults = &gguf_defaults;

    refuse_other_models(keys, defaults);
    hp->n_layers =
        key_count(keys, KEY("num_hidden_layers", "block_count"), KEY_REQUIRED, N_LAYERS_MAX);
    if (!keys->gguf)
        hp->n_vocab =
            key_count(keys, JSON_KEY("vocab_size"), or_required(defaults->n_vocab), N_VOCAB_MAX);
    hp->width = key_count(keys, KEY("hidden_size", "embedding_length"), KEY_REQUIRED, WIDTH_MAX);
    hp->mlp_width = defaults->has_no_dense_mlp || defaults->layers_differ
                        ? 1
                        : key_count(keys, KEY("intermediate_size", "feed_forward_length"),
                                    KEY_REQUIRED, MLP_WIDTH_MAX);
    hp->attention = read_heads(keys, hp->width, defaults);
    hp->norm_epsilon =
        (float)key_number(keys, KEY("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
                          nonzero_or(defaults->norm_epsilon, 1e-6), 0, 1);
    /* A multimodal config may say so at either level. */
    hp->ties_embeddings =
        key_flag(keys, JSON_KEY("tie_word_embeddings"), defaults->ties_embeddings) ||
        json_get_bool(keys->outer_json, "tie_word_embeddings", false);

    double context = key_number(keys, KEY("max_position_embeddings", "context_length"),
                                keys->gguf ? KEY_REQUIRED : defaults->context ?: 2048, 2, INFINITY);
    hp->context = (int)fmin(context, CONTEXT_MAX);
    if (!defaults->has_own_rope)
        hparams_set_rope(hp, rope_read(keys, hp->attention.head_dim, context,
                                       nonzero_or(defaults->rope_theta, 10000),
                                       defaults->original_context,
                                       nonzero_or(defaults->rope_share, 1)));
}

void hparams_read_experts(struct key_reader *keys, struct hparams *hp, struct expert_keys json)
{
    static const struct unsupported_key other_routers[] = {
        {.gguf = "expert_weights_scale", .neutral = 1},
        {.gguf = "expert_gating_func", .neutral = 1}, /* softmax */
        {.gguf = "expert_group_count", .neutral = 1},
    };
    key_refuse(keys, other_routers, ARRAY_SIZE(other_routers));
    hp->n_experts =
        key_count(keys, KEY(json.count.name, "expert_count"),
                  keys->gguf ? KEY_REQUIRED : or_required(json.count.fallback), N_EXPERTS_MAX);
    hp->n_active_experts = key_count(keys, KEY(json.active.name, "expert_used_count"),
                                     keys->gguf ? KEY_REQUIRED : or_required(json.active.fallback),
                                     MIN(hp->n_experts, N_ACTIVE_MAX));
    hp->expert_width =
        key_count(keys, KEY(json.width.name, "expert_feed_forward_length"),
                  keys->gguf || !json.width.name ? hp->mlp_width : or_required(json.width.fallback),
                  MLP_WIDTH_MAX);
}

void hparams_read_biases(struct key_reader *keys, struct hparams *hp)
{
    hp->has_qkv_bias = hp->has_output_bias = key_flag(keys, JSON_KEY("attention_bias"), false);
    hp->has_mlp_bias = key_flag(keys, JSON_KEY("mlp_bias"), false);
}

#define WINDOW_KEY KEY("sliding_window", "attention.sliding_window")

void hparams_read_window(struct key_reader *keys, struct hparams *hp, int fallback)
{
    if (keys->gguf || json_object_object_get_ex(keys->json, "sliding_window", NULL))
        fallback = 0;
    double window = key_number(keys, WINDOW_KEY, fallback, keys->gguf ? 0 : 1, INFINITY);
    hp->window = (int)fmin(window, CONTEXT_MAX);
    for (int i = 0; i < hp->n_layers; i++)
        hp->is_sliding[i] = true;
}

static void read_json_layer_types(struct key_reader *keys, struct json_object *types,
                                  struct hparams *hp)
{
    if (json_length(types) < (size_t)hp->n_layers) {
        key_fail(keys, EINVAL, "layer_types is not a list of %d types", hp->n_layers);
        return;
    }
    for (int i = 0; i < hp->n_layers; i++) {
        const char *type = json_object_get_string(json_object_array_get_idx(types, i)) ?: "null";
        hp->is_sliding[i] = strcmp(type, "sliding_attention") == 0;
        if (!hp->is_sliding[i] && strcmp(type, "full_attention") != 0)
            key_fail(keys, ENOTSUP, "the layer type '%.64s' is not supported", type);
    }
}

void hparams_read_layer_types(struct key_reader *keys, struct hparams *hp, int period)
{
    struct key pattern = GGUF_KEY("attention.sliding_window_pattern");
    struct json_object *types = key_json(keys, JSON_KEY("layer_types"));
    if (types) {
        read_json_layer_types(keys, types, hp);
    } else if (key_is_gguf_list(keys, pattern)) {
        for (int i = 0; i < hp->n_layers; i++)
            hp->is_sliding[i] = key_layer_number(keys, pattern, i, 0, 0, 1) != 0;
    } else {
        period = (int)key_number(keys, pattern, period, 0, INT32_MAX);
        for (int i = 0; period > 0 && i < hp->n_layers; i++)
            hp->is_sliding[i] = (i + 1) % period != 0;
    }
}

void hparams_finish_window(struct key_reader *keys, struct hparams *hp)
{
    /* A GGUF file of such a family does not say which of its layers slide. */
    double unread = hp->window ? 0 : key_number(keys, GGUF_KEY(WINDOW_KEY.gguf), 0, 0, INFINITY);
    if (unread > 0)
        hp->context = (int)fmin(hp->context, fmax(unread, 2));
    if (hp->window >= hp->context)
        hp->window = 0;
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
    hparams_read_window(keys, hp, 4096);
    for (int i = 0; i < hp->n_layers; i++)
        hp->is_sliding[i] = i >= n_full_layers;
    hparams_read_layer_types(keys, hp, 0);
}
