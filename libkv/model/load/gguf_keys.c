#include "libkv/model/load/gguf_keys.h"

#include <errno.h>

#define CURE "; use a file without that key"

static int count(struct gguf_reader *reader, const char *key, double fallback, int max)
{
    return (int)gguf_number(reader, key, fallback, 1, max);
}

void gguf_refuse(struct gguf_reader *reader, const struct unsupported_key *keys, size_t n)
{
    for (const struct unsupported_key *key = keys; key < keys + n; key++) {
        double value = gguf_number(reader, key->name, key->neutral, -INFINITY, INFINITY);
        if (value != key->neutral)
            GGUF_FAIL(reader, ENOTSUP, "%s.%s is %g, which is not supported" CURE, reader->prefix,
                      key->name, value);
    }
}

static const char *read_family(struct gguf_reader *reader)
{
    static const char *const families[] = {"llama", "qwen2", "qwen3"};
    const char *name = gguf_string(reader, "general.architecture", NULL) ?: "(none)";
    const char *kind = gguf_string(reader, "general.type", NULL) ?: "model";
    if (strcmp(kind, "model") != 0)
        GGUF_FAIL(reader, ENOTSUP, "it is of the type '%.64s', not a whole model", kind);
    for (size_t i = 0; i < ARRAY_SIZE(families); i++)
        if (strcmp(name, families[i]) == 0)
            return families[i];
    GGUF_FAIL(reader, ENOTSUP,
              "the architecture '%.64s' is not supported; these are:" GGUF_ARCHITECTURES, name);
    return families[0];
}

static void read_heads(struct gguf_reader *reader, int width, struct layer_shape *heads)
{
    heads->n_heads = count(reader, "attention.head_count", GGUF_REQUIRED, 1024);
    heads->n_kv_heads = count(reader, "attention.head_count_kv", heads->n_heads, 1024);
    int usual_dim = width / heads->n_heads;
    int dim = count(reader, "attention.key_length", usual_dim, 1 << 17);
    if (dim < 2 || dim > KV_HEAD_DIM_MAX || dim % 2)
        GGUF_FAIL(reader, ENOTSUP, "the size of a head is %d, not an even number up to %d", dim,
                  KV_HEAD_DIM_MAX);
    if (heads->n_heads % heads->n_kv_heads)
        GGUF_FAIL(reader, EINVAL, "head_count_kv (%d) does not divide head_count (%d)",
                  heads->n_kv_heads, heads->n_heads);
    if (count(reader, "attention.value_length", dim, 1 << 17) != dim)
        GGUF_FAIL(reader, ENOTSUP, "keys and values of different lengths are not supported");
    if (count(reader, "rope.dimension_count", dim, 1 << 17) != dim)
        GGUF_FAIL(reader, ENOTSUP, "RoPE over only a part of each head is not supported");
    heads->head_dim = dim;
}

static void read_shape(struct gguf_reader *reader, const struct gguf_model *model,
                       struct config *config)
{
    if (gguf_number(reader, "expert_count", 0, 0, INFINITY) > 0)
        GGUF_FAIL(reader, ENOTSUP, "a mixture of experts is not supported");
    if (gguf_number(reader, "attention.causal", true, 0, 1) == 0 ||
        gguf_number(reader, "pooling_type", 0, -1, INFINITY) > 0)
        GGUF_FAIL(reader, ENOTSUP, "it is a model for embeddings, not one that generates text");
    config->n_layers = count(reader, "block_count", GGUF_REQUIRED, 1024);
    config->width = count(reader, "embedding_length", GGUF_REQUIRED, 1 << 17);
    config->mlp_width = count(reader, "feed_forward_length", GGUF_REQUIRED, 1 << 19);
    read_heads(reader, config->width, &config->attention);
    config->norm_epsilon =
        (float)gguf_number(reader, "attention.layer_norm_rms_epsilon", GGUF_REQUIRED, 0, 1);

    /* The rest has no keys. It shows in the tensors. */
    const struct gguf_tensor *embedding = gguf_model_find(model, "token_embd.weight");
    if (embedding)
        config->n_vocab = (int)MAX(MIN(embedding->dims[1], N_VOCAB_MAX), 1);
    config->tied = !gguf_model_find(model, "output.weight");
    config->qkv_bias = gguf_model_find(model, "blk.0.attn_q.bias");
    config->output_bias = gguf_model_find(model, "blk.0.attn_output.bias");
    config->mlp_bias = gguf_model_find(model, "blk.0.ffn_up.bias");
    config->qk_norm = strcmp(config->family, "qwen3") == 0;
}

static void read_rope(struct gguf_reader *reader, double context, struct rope *rope)
{
    const char *name = gguf_string(reader, "rope.scaling.type", NULL) ?: "linear";
    double old_factor = gguf_number(reader, "rope.scale_linear", 0, 0, 1e6);
    double factor = gguf_number(reader, "rope.scaling.factor", old_factor, 0, 1e6);
    double gain = gguf_number(reader, "rope.scaling.attn_factor", 1, 0, 1e3);
    rope->theta = gguf_number(reader, "rope.freq_base", 10000, 2, 1e30);
    rope->factor = factor > 0 ? fmax(factor, 1e-3) : 1;
    if (strcmp(name, "yarn") == 0) {
        rope->scaling = ROPE_YARN;
        rope->original_context =
            gguf_number(reader, "rope.scaling.original_context_length", context, 1, 1e12);
        rope->beta_fast = gguf_number(reader, "rope.scaling.yarn_beta_fast", 32, 1e-6, 1e6);
        rope->beta_slow = gguf_number(reader, "rope.scaling.yarn_beta_slow", 1, 1e-6, 1e6);
        rope->gain = gain * rope_yarn_gain(rope->factor, 1);
        rope->truncate = true;
        return;
    }
    if (strcmp(name, "linear") == 0)
        rope->scaling = ROPE_LINEAR;
    else if (strcmp(name, "none") != 0)
        GGUF_FAIL(reader, ENOTSUP, "the RoPE scaling '%.64s' is not supported; linear and yarn are",
                  name);
    if (gain != 1)
        GGUF_FAIL(reader, ENOTSUP, "rope.scaling.attn_factor is supported only with yarn");
}

static int read_divisors(struct gguf_model *model, struct config *config, struct error *error)
{
    const struct tensor *tensor;
    int n = config->attention.head_dim / 2;
    if (!gguf_model_find(model, GGUF_ROPE_DIVISORS))
        return 0;
    int r = gguf_model_get(model, GGUF_ROPE_DIVISORS, 1, n, &tensor, error);
    if (r < 0)
        return r;
    tensor_read_row(tensor, 0, config->rope.divisors);
    for (int i = 0; i < n; i++)
        if (!(config->rope.divisors[i] >= 1e-3F))
            return error_set(error, EINVAL, "%s is damaged: " GGUF_ROPE_DIVISORS " holds %g",
                             gguf_model_keys(model)->path, config->rope.divisors[i]);
    return 0;
}

/* Other architectures' ways to change the arithmetic. No file of ours should have them. */
static void refuse_variations(struct gguf_reader *reader, int head_dim)
{
    static const struct unsupported_key unsupported[] = {
        {"attention.clamp_kqv", 0},
        {"attention.max_alibi_bias", 0},
        {"attn_logit_softcapping", 0},
        {"final_logit_softcapping", 0},
        {"embedding_scale", 1},
        {"residual_scale", 1},
        {"logit_scale", 1},
        {"rope.scaling.alpha", 0},
    };
    gguf_refuse(reader, unsupported, ARRAY_SIZE(unsupported));
    double scale = gguf_number(reader, "attention.scale", 0, 0, INFINITY);
    if (scale > 0 && fabs(scale * sqrt(head_dim) - 1) > 1e-4)
        GGUF_FAIL(reader, ENOTSUP, "%s.attention.scale is %g, which is not supported" CURE,
                  reader->prefix, scale);
}

static void read_network(struct gguf_reader *reader, const struct gguf_model *model,
                         struct config *config)
{
    reader->prefix = config->family = read_family(reader);
    read_shape(reader, model, config);
    refuse_variations(reader, config->attention.head_dim);
    double context = gguf_number(reader, "context_length", GGUF_REQUIRED, 2, INFINITY);
    read_rope(reader, context, &config->rope);
    if (config->rope.scaling == ROPE_YARN)
        context = fmax(context, config->rope.original_context * config->rope.factor);
    double window = gguf_number(reader, "attention.sliding_window", 0, 0, INFINITY);
    config->context = (int)fmin(window > 0 ? fmin(context, fmax(window, 2)) : context, CONTEXT_MAX);
}

int gguf_read_config(struct gguf_model *model, struct config *out, struct error *error)
{
    struct gguf_reader reader = {.file = gguf_model_keys(model), .error = error};
    size_t n_tokens = gguf_strings(&reader, "tokenizer.ggml.tokens").n;
    struct config config = {
        .family = "", .n_vocab = (int)MAX(MIN(n_tokens, N_VOCAB_MAX), 1), .context = CONTEXT_MAX};
    if (gguf_model_has_weights(model))
        read_network(&reader, model, &config);
    if (reader.result < 0)
        return error_wrap(error, reader.result, "%s", reader.file->path);
    int r = read_divisors(model, &config, error);
    if (r < 0)
        return r;
    *out = config;
    return 0;
}
