/*
 * Gemma 4: see gemma.h. Its global layers have wider heads, of which RoPE turns only a quarter.
 * Values are normed, scores are not scaled, and each layer's output is multiplied by a constant.
 * The sizes have further features:
 *
 *   E2B, E4B   per-layer embeddings; the last layers read earlier layers' keys and values
 *   12B and up global layers make their values from the keys' projection
 *   26B        routed experts beside each dense MLP
 */
#include "libkv/model/arch/gemma.h"
#include "libkv/model/arch/moe.h"

#define K_NORM MODULE("self_attn.k_norm", "attn_k_norm")
#define K_PROJ MODULE("self_attn.k_proj", "attn_k")
#define V_PROJ MODULE("self_attn.v_proj", "attn_v")

/* Keys. */

/* A layer's entry in `per_layer_config`, whose names are numbers, or NULL. */
static struct json_object *find_overrides(struct key_reader *keys, int layer)
{
    struct json_object *all = key_json(keys, JSON_KEY("per_layer_config")), *found = NULL;
    if (!json_object_is_type(all, json_type_object)) {
        if (all)
            key_fail(keys, EINVAL, "per_layer_config is not an object");
        return NULL;
    }
    json_object_object_foreach (all, number, entry)
        found = strtol(number, NULL, 10) == layer ? entry : found;
    int n_known = !!json_get(found, "head_dim") + !!json_get(found, "num_key_value_heads");
    if (found && !(json_object_is_type(found, json_type_object) &&
                   json_object_object_length(found) == n_known))
        key_fail(keys, ENOTSUP, "per_layer_config may set only head_dim and num_key_value_heads");
    return found;
}

/* transformers now saves the global layers' shape in `per_layer_config`. Published files do not. */
static void read_json_heads(struct key_reader *keys, int layer, bool is_sliding,
                            struct layer_shape *shape)
{
    struct key head_dim = JSON_KEY("head_dim"), kv_heads = JSON_KEY("num_key_value_heads");
    shape->head_dim = key_count(keys, head_dim, 256, KV_HEAD_DIM_MAX);
    shape->n_kv_heads = key_count(keys, kv_heads, 4, shape->n_heads);
    struct key_reader own = *keys;
    if (json_object_object_get_ex(keys->json, "per_layer_config", NULL)) {
        own.json = find_overrides(&own, layer);
    } else if (!is_sliding) {
        head_dim = JSON_KEY("global_head_dim");
        shape->head_dim = 512;
        if (key_flag(&own, JSON_KEY("attention_k_eq_v"), false))
            kv_heads = JSON_KEY("num_global_key_value_heads");
    }
    shape->head_dim = key_count(&own, head_dim, shape->head_dim, KV_HEAD_DIM_MAX);
    shape->n_kv_heads = key_count(&own, kv_heads, shape->n_kv_heads, shape->n_heads);
    keys->result = own.result;
}

static void read_gguf_heads(struct key_reader *keys, int layer, bool is_sliding,
                            struct layer_shape *shape)
{
    struct key key_length =
        GGUF_KEY(is_sliding ? "attention.key_length_swa" : "attention.key_length");
    shape->head_dim = key_count(keys, key_length, KEY_REQUIRED, KV_HEAD_DIM_MAX);
    shape->n_kv_heads = (int)key_layer_number(keys, GGUF_KEY("attention.head_count_kv"), layer,
                                              shape->n_heads, 1, shape->n_heads);
}

static struct layer_shape read_heads(struct key_reader *keys, const struct hparams *hp, int layer)
{
    struct layer_shape shape = hp->attention;
    (keys->gguf ? read_gguf_heads : read_json_heads)(keys, layer, hp->is_sliding[layer], &shape);
    return shape;
}

/* The last of the first `n` layers that is of this kind, or NO_LAYER. */
static int last_of_kind(const struct hparams *hp, bool is_sliding, int n)
{
    while (n > 0 && hp->is_sliding[n - 1] != is_sliding)
        n--;
    return n > 0 ? n - 1 : NO_LAYER;
}

static struct rope read_rope(struct key_reader *keys, const struct hparams *hp, bool is_sliding)
{
    int layer = MAX(last_of_kind(hp, is_sliding, hp->n_layers), 0);
    CLEANUP(json_object_putp)
    struct json_object *usual = json_literal(
        is_sliding ? "{}" : "{\"rope_type\": \"proportional\", \"partial_rotary_factor\": 0.25}");
    return gemma_read_rope(keys, hp, is_sliding, gemma_rope_parameters(keys, is_sliding) ?: usual,
                           read_heads(keys, hp, layer).head_dim, is_sliding ? 1e4 : 1e6);
}

void gemma4_read_layers(struct key_reader *keys, struct hparams *hp, int default_window)
{
    static const struct unsupported_key unsupported = {"rope_scaling", .neutral = NAN};
    key_refuse(keys, &unsupported, 1);
    gemma_read_hparams(keys, hp, default_window, 6);
    hp->is_sliding[hp->n_layers - 1] = false; /* as transformers insists */
    hp->attention = read_heads(keys, hp, hp->n_layers - 1);
    hparams_set_rope(hp, read_rope(keys, hp, false));
}

static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    gemma4_read_layers(keys, hp, 512);
    if (!key_flag(keys, JSON_KEY("enable_moe_block"), false) &&
        key_number(keys, GGUF_KEY("expert_count"), 0, 0, INFINITY) == 0)
        return;
    struct expert_keys json = {
        {"num_experts", 0}, {"top_k_experts", 0}, {"moe_intermediate_size", 0}};
    hparams_read_experts(keys, hp, json);
}

/* Attention. */

/* Published files may hold the tensors that a layer without keys of its own never uses. */
static void skip_unused_kv(struct builder *b)
{
    struct layer_shape shape = b->hp.attention;
    if (has_weight(b, K_PROJ))
        load_heads(b, K_PROJ, shape.n_kv_heads);
    if (has_weight(b, V_PROJ))
        load_heads(b, V_PROJ, shape.n_kv_heads);
    if (has_weight(b, K_NORM))
        load_weight(b, K_NORM, 1, shape.head_dim);
}

static bool has_own_values(struct builder *b)
{
    if (b->hp.is_sliding[b->layer])
        return true;
    return b->keys.gguf ? has_weight(b, V_PROJ)
                        : !key_flag(&b->keys, JSON_KEY("attention_k_eq_v"), false);
}

/* Only the first `n_kv_layers` layers store keys and values. `ropes` is [is_sliding]. */
static struct attention_block load_gemma4_attention(struct builder *b, const int *ropes,
                                                    int n_kv_layers)
{
    bool is_sliding = b->hp.is_sliding[b->layer];
    struct layer_shape shape = b->hp.attention = read_heads(&b->keys, &b->hp, b->layer);
    if (shape.head_dim != b->program.ropes[ropes[is_sliding]].dim)
        key_fail(&b->keys, ENOTSUP, "layers of one type differ in the size of their heads");

    struct attention_block block = load_attention_without_qkv(b, ropes[is_sliding]);
    block.scale = 1;
    block.q = load_heads(b, MODULE("self_attn.q_proj", "attn_q"), shape.n_heads);
    if (b->layer >= n_kv_layers) {
        block.shares_kv = true;
        block.shared_layer = last_of_kind(&b->hp, is_sliding, n_kv_layers);
        if (block.shared_layer == NO_LAYER)
            key_fail(&b->keys, EINVAL, "layer %d has no earlier layer to share keys with",
                     b->layer);
        skip_unused_kv(b);
        return block;
    }
    block.k = load_heads(b, K_PROJ, shape.n_kv_heads);
    block.k_norm = load_weight(b, K_NORM, 1, shape.head_dim);
    if (has_own_values(b))
        block.v = load_heads(b, V_PROJ, shape.n_kv_heads);
    block.norms_values = true;
    return block;
}

/* The MLP. */

/* The experts' branch. Their router has a norm of its own. */
static int build_experts(struct builder *b, int x)
{
    int width = b->hp.width;
    struct moe_block block =
        load_moe(b, (struct moe_names){.router = "router.proj", .experts = "experts"});
    struct module scales = MODULE("router.per_expert_scale", "ffn_gate_inp.per_expert_scale");
    if (!has_tensor(b, scales)) /* which is Ollama's name */
        scales.gguf = "ffn_down_exps.scale";
    block.expert_scales = load_tensor(b, scales, 1, 1, b->hp.n_experts);
    block.activation = ACTIVATION_GELU_TANH;

    const struct tensor *router_norm =
        load_tensor(b, MODULE("router.scale", "ffn_gate_inp.scale"), 1, 1, width);
    int router_input = build_scale(b, 1 / sqrt(width), build_rms_norm(b, router_norm, x));
    x = gemma_build_norm(b, MODULE("pre_feedforward_layernorm_2", "pre_ffw_norm_2"), x);
    x = build_moe(b, block, x, router_input);
    return gemma_build_norm(b, MODULE("post_feedforward_layernorm_2", "post_ffw_norm_2"), x);
}

static int add_mlp(struct builder *b, bool shares_kv, int x)
{
    struct key width = KEY("intermediate_size", "feed_forward_length");
    b->hp.mlp_width =
        (int)key_layer_number(&b->keys, width, b->layer, KEY_REQUIRED, 1, MLP_WIDTH_MAX);
    if (shares_kv && key_flag(&b->keys, JSON_KEY("use_double_wide_mlp"), false))
        b->hp.mlp_width *= 2;
    int mlp = gemma_build_mlp(b, x);
    if (b->hp.n_experts > 0) {
        mlp = gemma_build_norm(b, MODULE("post_feedforward_layernorm_1", "post_ffw_norm_1"), mlp);
        mlp = build_residual(b, mlp, build_experts(b, x));
    }
    return gemma_add_mlp(b, x, mlp);
}

/* Per-layer embeddings. */

/* `n` columns for each layer: the token's row of a second table, plus a projection of `x`. */
static int build_per_layer_inputs(struct builder *b, int n, int x)
{
    int n_columns = n * b->hp.n_layers, width = b->hp.width;
    int n_rows = key_count(&b->keys, JSON_KEY("vocab_size_per_layer_input"),
                           b->keys.gguf ? b->hp.n_vocab : 262144, N_VOCAB_MAX);
    const struct tensor *table = load_weight(
        b, MODULE("model.embed_tokens_per_layer", "per_layer_token_embd"), n_rows, n_columns);
    struct linear projection =
        load_linear(b, MODULE("model.per_layer_model_projection", "per_layer_model_proj"),
                    n_columns, width, false);
    const struct tensor *norm =
        load_weight(b, MODULE("model.per_layer_projection_norm", "per_layer_proj_norm"), 1, n);

    x = build_rms_norm(b, norm, build_scale(b, 1 / sqrt(width), build_linear(b, projection, x)));
    int rows = build_scale(b, sqrt(n), EMIT(b, OP_EMBED, .weight = table));
    return build_scale(b, M_SQRT1_2, build_residual(b, x, rows));
}

/* Adds the current layer's `n` columns of `inputs` to the residual `x`, through a gate. */
static int add_per_layer_input(struct builder *b, int inputs, int n, int x)
{
    int width = b->hp.width, own = build_view(b, n * b->hp.n_layers, n * b->layer, n, inputs);
    if (b->layer == b->hp.n_layers - 1)
        own = EMIT(b, OP_SELECT, .in = own);
    int gate = build_linear(
        b, load_linear(b, MODULE("per_layer_input_gate", "inp_gate"), n, width, false), x);
    gate = EMIT(b, OP_ACTIVATION, .in = gate, .attributes.activation = ACTIVATION_GELU_TANH);
    own = EMIT(b, OP_MUL, .in = gate, .in2 = own);
    own = build_linear(b, load_linear(b, MODULE("per_layer_projection", "proj"), width, n, false),
                       own);
    own = gemma_build_norm(b, MODULE("post_per_layer_input_norm", "post_norm"), own);
    return build_residual(b, x, own);
}

/* The model. */

static float load_layer_scalar(struct builder *b)
{
    struct module name = MODULE("layer_scalar", "layer_output_scale.weight");
    float scalar = 1;
    if (has_tensor(b, name)) {
        const struct tensor *tensor = load_tensor(b, name, 1, 1, 1);
        if (tensor)
            tensor_read_row(tensor, 0, &scalar);
    }
    return scalar;
}

void gemma4_build(struct builder *b, int per_layer_width)
{
    struct key shared = KEY("num_kv_shared_layers", "attention.shared_kv_layers");
    int n_kv_layers = b->hp.n_layers - (int)key_number(&b->keys, shared, 0, 0, b->hp.n_layers - 1);
    int ropes[2];
    gemma_load_ropes(b, read_rope(&b->keys, &b->hp, true), ropes);

    int x = build_scale(b, sqrt(b->hp.width), build_embedding(b));
    int inputs = per_layer_width ? build_per_layer_inputs(b, per_layer_width, x) : 0;
    while (builder_next_layer(b)) {
        struct attention_block attention = load_gemma4_attention(b, ropes, n_kv_layers);
        x = add_mlp(b, attention.shares_kv, gemma_add_attention(b, attention, x));
        if (per_layer_width)
            x = add_per_layer_input(b, inputs, per_layer_width, x);
        x = build_scale(b, load_layer_scalar(b), x);
    }
    gemma_build_end(b, gemma_read_logit_cap(&b->keys), x);
}

static void build(struct builder *b)
{
    /* In config.json, null means none. */
    struct key width = KEY("hidden_size_per_layer_input", "embedding_length_per_layer_input");
    bool is_stated = b->keys.gguf || json_object_object_get_ex(b->keys.json, width.json, NULL);
    int max = MLP_WIDTH_MAX / b->hp.n_layers;
    gemma4_build(b, (int)key_number(&b->keys, width, is_stated ? 0 : 256, 0, max));
}

const struct family gemma4_family = {
    .model_type = "gemma4_text",
    .multimodal_type = "gemma4",
    .gguf_architecture = "gemma4",
    .defaults = {GEMMA_DEFAULTS, .n_vocab = 262144, .context = 131072, .layers_differ = true},
    .read_hparams = read_hparams,
    .build = build,
};
