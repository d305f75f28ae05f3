#include "libkv/model/load/config.h"

#include <dirent.h>
#include <errno.h>

#include "common/base/json.h"
#include "common/catalog/hub.h"
#include "libkv/model/load/reader.h"

enum window_use { WINDOW_NEVER, WINDOW_IF_SET, WINDOW_IF_SWITCHED_ON };

/* How the families that llama.c can build differ. HUB_MODEL_TYPES names them too. */
static const struct family {
    const char *name;
    bool qkv_bias, qk_norm;
    bool reads_attention_bias, reads_mlp_bias;
    int head_dim, context; /* defaults */
    enum window_use window;
} families[] = {
    {"llama", .reads_attention_bias = true, .reads_mlp_bias = true, .context = 2048},
    {"mistral", .context = 131072, .window = WINDOW_IF_SET},
    {"qwen2", .qkv_bias = true, .context = 32768, .window = WINDOW_IF_SWITCHED_ON},
    {"qwen3", .qk_norm = true, .reads_attention_bias = true, .head_dim = 128, .context = 32768,
     .window = WINDOW_IF_SWITCHED_ON},
};

static const struct unsupported_key unsupported[] = {
    {"is_causal", true},
    {"per_layer_config", NAN},
    {"transformers_weights", NAN},
};

static int count(struct json_reader *reader, const struct json_object *object, const char *key,
                 double fallback, int max)
{
    return (int)reader_number(reader, object, key, fallback, 1, max);
}

static const struct family *read_family(struct json_reader *reader, const struct json_object *json)
{
    const char *type = json_get_string(json, "model_type");
    struct json_object *classes = json_get(json, "architectures");
    const char *class =
        json_length(classes) ? json_object_get_string(json_object_array_get_idx(classes, 0)) : NULL;
    const char *activation = json_get_string(json, "hidden_act");

    size_t i = 0;
    while (i < ARRAY_SIZE(families) && !(type && strcmp(type, families[i].name) == 0))
        i++;
    if (i == ARRAY_SIZE(families))
        READER_FAIL(reader, "the architecture '%s' is not supported; these are:" HUB_MODEL_TYPES,
             type ?: class ?: "(no model_type)");
    else if (class && !strcasestr(class, "ForCausalLM"))
        READER_FAIL(reader, "%s is not a model that generates text", class);
    else if (json_get(json, "quantization_config"))
        READER_FAIL(reader,
                    "its weights are quantised (%s), which is not supported; use the unquantised "
                    "model, with --weights q8_0 if you wish",
                    json_get_string(json_get(json, "quantization_config"), "quant_method")
                        ?: "somehow");
    else if (activation && strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        READER_FAIL(reader, "the activation '%s' is not supported", activation);
    return &families[i % ARRAY_SIZE(families)];
}

static void read_shape(struct json_reader *reader, const struct json_object *json,
                       const struct family *family, struct config *config)
{
    struct layer_shape *heads = &config->attention;
    config->n_layers = count(reader, json, "num_hidden_layers", READER_REQUIRED, 1024);
    config->n_vocab = count(reader, json, "vocab_size", READER_REQUIRED, 1 << 22);
    config->width = count(reader, json, "hidden_size", READER_REQUIRED, 1 << 17);
    config->mlp_width = count(reader, json, "intermediate_size", READER_REQUIRED, 1 << 19);
    heads->n_heads = count(reader, json, "num_attention_heads", READER_REQUIRED, 1024);
    heads->n_kv_heads = count(reader, json, "num_key_value_heads", heads->n_heads, 1024);
    int usual_dim = family->head_dim ?: config->width / heads->n_heads;
    heads->head_dim = count(reader, json, "head_dim", usual_dim, 1 << 17);
    if (heads->head_dim < 2 || heads->head_dim > KV_HEAD_DIM_MAX || heads->head_dim % 2)
        READER_FAIL(reader, "head_dim is %d, not an even number up to %d", heads->head_dim,
                    KV_HEAD_DIM_MAX);
    if (heads->n_heads % heads->n_kv_heads)
        READER_FAIL(reader, "num_key_value_heads (%d) does not divide num_attention_heads (%d)",
                    heads->n_kv_heads, heads->n_heads);

    config->output_bias =
        family->reads_attention_bias && reader_flag(reader, json, "attention_bias", false);
    config->qkv_bias = family->qkv_bias || config->output_bias;
    config->mlp_bias = family->reads_mlp_bias && reader_flag(reader, json, "mlp_bias", false);
    config->qk_norm = family->qk_norm;
    const char *type = json_get_string(json, "dtype") ?: json_get_string(json, "torch_dtype") ?: "";
    config->format = strcmp(type, "float32") == 0   ? FORMAT_F32
                     : strcmp(type, "float16") == 0 ? FORMAT_F16
                                                    : FORMAT_BF16;
    config->tied = reader_flag(reader, json, "tie_word_embeddings", false);
    config->norm_epsilon = (float)reader_number(reader, json, "rms_norm_eps", 1e-6, 0, 1);
}

static void read_yarn(struct json_reader *reader, const struct json_object *json, struct rope *rope)
{
    double mscale = reader_number(reader, json, "mscale", 0, 0, 1e3);
    double all = reader_number(reader, json, "mscale_all_dim", 0, 0, 1e3);
    double gain = mscale > 0 && all > 0
                      ? rope_yarn_gain(rope->factor, mscale) / rope_yarn_gain(rope->factor, all)
                      : rope_yarn_gain(rope->factor, 1);
    rope->gain = reader_number(reader, json, "attention_factor", gain, 0, 1e3);
    rope->beta_fast = reader_number(reader, json, "beta_fast", 32, 1e-6, 1e6);
    rope->beta_slow = reader_number(reader, json, "beta_slow", 1, 1e-6, 1e6);
    rope->truncate = reader_flag(reader, json, "truncate", true);
}

static void read_rope(struct json_reader *reader, const struct json_object *top, double context,
                      struct rope *rope)
{
    static const char *const names[] = {[ROPE_PLAIN] = "default",
                                        [ROPE_LINEAR] = "linear",
                                        [ROPE_LLAMA3] = "llama3",
                                        [ROPE_YARN] = "yarn"};
    /* People add rope_scaling by hand to files that already have rope_parameters. */
    const struct json_object *parameters = json_get(top, "rope_parameters");
    const struct json_object *json = json_get(top, "rope_scaling");
    if (!json || (json_object_is_type(json, json_type_object) && !json_object_object_length(json)))
        json = parameters;
    if (json_get(json, "full_attention") || json_get(json, "sliding_attention"))
        READER_FAIL(reader, "RoPE parameters for each type of layer are not supported");
    const char *name = json_get_string(json, "rope_type") ?: json_get_string(json, "type");
    if (!name && json && (json_get(json, "factor") || !json_object_is_type(json, json_type_object)))
        READER_FAIL(reader, "the RoPE scaling has no rope_type");
    while (name && rope->scaling < ARRAY_SIZE(names) && strcmp(name, names[rope->scaling]) != 0)
        rope->scaling++;
    if (rope->scaling == ARRAY_SIZE(names))
        READER_FAIL(reader, "the RoPE scaling '%s' is not supported; linear, llama3 and yarn are",
                    name);

    /* As in transformers, the innermost theta wins, and the outermost original context. */
    rope->theta = 10000;
    rope->original_context = context;
    const struct json_object *places[] = {top, parameters, json};
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        rope->theta = reader_number(reader, places[i], "rope_theta", rope->theta, 2, 1e30);
        rope->original_context =
            reader_number(reader, places[ARRAY_SIZE(places) - 1 - i],
                          "original_max_position_embeddings", rope->original_context, 1, 1e12);
        if (reader_number(reader, places[i], "partial_rotary_factor", 1, 0, 1) != 1)
            READER_FAIL(reader, "a partial_rotary_factor other than 1 is not supported");
    }

    double usual = rope->scaling == ROPE_PLAIN  ? 1
                   : rope->scaling == ROPE_YARN ? context / rope->original_context
                                                : READER_REQUIRED;
    rope->factor = reader_number(reader, json, "factor", usual, 1e-3, 1e6);
    if (rope->scaling == ROPE_LLAMA3) {
        rope->low_freq_factor =
            reader_number(reader, json, "low_freq_factor", READER_REQUIRED, 1e-6, 1e6);
        rope->high_freq_factor =
            reader_number(reader, json, "high_freq_factor", READER_REQUIRED, 1e-6, 1e6);
    }
    if (rope->scaling == ROPE_YARN)
        read_yarn(reader, json, rope);
}

/* The sliding window if some layer really uses one, or else infinity. */
static double read_window(struct json_reader *reader, const struct json_object *json,
                          const struct family *family, int n_layers)
{
    bool used = family->window == WINDOW_IF_SET;
    if (family->window == WINDOW_IF_SWITCHED_ON &&
        reader_flag(reader, json, "use_sliding_window", false)) {
        struct json_object *types = json_get(json, "layer_types");
        used = types ? strstr(json_object_to_json_string(types), "sliding") != NULL
                     : reader_number(reader, json, "max_window_layers", 28, 0, 1e6) < n_layers;
    }
    /* Null means none, while absent means the default. */
    double usual = json_object_object_get_ex(json, "sliding_window", NULL) ? INFINITY : 4096;
    return used ? reader_number(reader, json, "sliding_window", usual, 2, INFINITY) : INFINITY;
}

/* A folder of GGUF files is no model, since it may hold several. */
static int suggest_gguf(const char *folder, int result, struct error *error)
{
    struct dirent **entries;
    int n = scandir(folder, &entries, NULL, alphasort);
    for (int i = n - 1; i >= 0; i--) {
        if (variant_is_file(entries[i]->d_name))
            error_format(error, "%s has no config.json; name one GGUF file, such as %s/%s", folder,
                         folder, entries[i]->d_name);
        free(entries[i]);
    }
    if (n >= 0)
        free(entries);
    return result;
}

int config_load(const char *folder, struct config *out, struct error *error)
{
    CLEANUP(json_object_putp) struct json_object *json = NULL;
    int r = json_load_object(folder, "config.json", true, &json, error);
    if (r == -ENOENT)
        return suggest_gguf(folder, r, error);
    if (r < 0)
        return r;

    struct json_reader reader = {.error = error};
    const struct family *family = read_family(&reader, json);
    reader_refuse(&reader, json, unsupported, ARRAY_SIZE(unsupported));
    struct config config = {.family = family->name};
    read_shape(&reader, json, family, &config);
    double context =
        reader_number(&reader, json, "max_position_embeddings", family->context, 2, INFINITY);
    read_rope(&reader, json, context, &config.rope);
    if (config.rope.scaling == ROPE_YARN)
        context = fmax(context, config.rope.original_context * config.rope.factor);
    context = fmin(context, read_window(&reader, json, family, config.n_layers));
    config.context = (int)fmin(context, CONTEXT_MAX);
    if (reader.result < 0)
        return error_wrap(error, reader.result, "%s/config.json", folder);

    *out = config;
    return 0;
}
