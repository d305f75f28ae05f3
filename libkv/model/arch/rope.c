#include "libkv/model/arch/rope.h"

double rope_yarn_gain(double factor, double mscale)
{
    return factor <= 1 ? 1 : 0.1 * mscale * log(factor) + 1;
}

/* Keys. */

struct key rope_key(const struct key_reader *keys, const char *json_name, const char *gguf_name)
{
    /* People add rope_scaling by hand to files that already have rope_parameters. */
    struct json_object *scaling = key_json(keys, JSON_KEY("rope_scaling"));
    bool is_empty = !scaling || (json_object_is_type(scaling, json_type_object) &&
                                 json_object_object_length(scaling) == 0);
    return (struct key){json_name, gguf_name,
                        .json_section = is_empty ? "rope_parameters" : "rope_scaling"};
}

#define ROPE_KEY(json_name, gguf_name) rope_key(keys, json_name, gguf_name)
#define ORIGINAL_CONTEXT \
    ROPE_KEY("original_max_position_embeddings", "rope.scaling.original_context_length")

static enum rope_scaling read_json_scaling(struct key_reader *keys)
{
    static const char *const names[] = {
        [ROPE_PLAIN] = "default",     [ROPE_LINEAR] = "linear",
        [ROPE_LLAMA3] = "llama3",     [ROPE_YARN] = "yarn",
        [ROPE_LONGROPE] = "longrope", [ROPE_PROPORTIONAL] = "proportional",
    };
    struct json_object *section = key_json(keys, JSON_KEY(ROPE_KEY(NULL, NULL).json_section));
    if (json_get(section, "full_attention") || json_get(section, "sliding_attention"))
        key_fail(keys, EINVAL, "RoPE parameters for each type of layer are not supported");

    const char *name = json_get_string(section, "rope_type") ?: json_get_string(section, "type");
    if (!name && section &&
        (json_get(section, "factor") || !json_object_is_type(section, json_type_object)))
        key_fail(keys, EINVAL, "the RoPE scaling has no rope_type");
    name = name ?: names[ROPE_PLAIN];

    /* The first Phi-3 checkpoints call LongRoPE "su" or "yarn". */
    if (json_get(section, "long_factor") && (strcmp(name, "su") == 0 || strcmp(name, "yarn") == 0))
        return ROPE_LONGROPE;
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (strcmp(name, names[i]) == 0)
            return i;
    key_fail(keys, EINVAL,
             "the RoPE scaling '%s' is not supported; linear, llama3, yarn, longrope and "
             "proportional are",
             name);
    return ROPE_PLAIN;
}

/* GGUF holds Llama 3's scaling as a tensor of divisors, and so has no name for it. */
static enum rope_scaling read_gguf_scaling(struct key_reader *keys)
{
    const char *name = key_string(keys, GGUF_KEY("rope.scaling.type"), "linear");
    if (strcmp(name, "linear") == 0)
        return ROPE_LINEAR;
    if (strcmp(name, "yarn") == 0)
        return ROPE_YARN;
    if (strcmp(name, "longrope") == 0)
        return ROPE_LONGROPE;
    if (*name && strcmp(name, "none") != 0)
        key_fail(keys, ENOTSUP,
                 "the RoPE scaling '%.64s' is not supported; linear, yarn and longrope are", name);
    return ROPE_PLAIN;
}

/* For the keys that config.json may have at three levels. The innermost wins. */
static double read_innermost(struct key_reader *keys, struct key key, double fallback, double min,
                             double max)
{
    fallback = key_number(keys, key, fallback, min, max);
    fallback = key_number(keys, (struct key){key.json, .json_section = "rope_parameters"}, fallback,
                          min, max);
    return key_number(keys, ROPE_KEY(key.json, NULL), fallback, min, max);
}

static int read_dim(struct key_reader *keys, int head_dim, double default_share)
{
    double share = read_innermost(keys, JSON_KEY("partial_rotary_factor"), default_share, 0, 1);
    int dim = key_count(keys, GGUF_KEY("rope.dimension_count"), floor(head_dim * share), head_dim);
    if (dim >= 2 && dim % 2 == 0)
        return dim;
    key_fail(keys, ENOTSUP,
             "%s makes RoPE rotate %d values of a head, which is not a number of pairs",
             key_name(keys, KEY("partial_rotary_factor", "rope.dimension_count")), dim);
    return head_dim;
}

static double read_factor(struct key_reader *keys, const struct rope *rope, double context)
{
    if (keys->gguf) {
        double factor = key_number(keys, GGUF_KEY("rope.scale_linear"), 0, 0, 1e6);
        factor = key_number(keys, GGUF_KEY("rope.scaling.factor"), factor, 0, 1e6);
        return factor > 0 ? fmax(factor, 1e-3) : 1;
    }
    bool is_required = rope->scaling == ROPE_LINEAR || rope->scaling == ROPE_LLAMA3;
    double usual = rope->scaling == ROPE_PROPORTIONAL ? 1 : context / rope->original_context;
    return key_number(keys, ROPE_KEY("factor", NULL), is_required ? KEY_REQUIRED : usual, 1e-3,
                      1e6);
}

static void read_yarn(struct key_reader *keys, struct rope *rope)
{
    double mscale = key_number(keys, ROPE_KEY("mscale", NULL), 0, 0, 1e3);
    double all_dim = key_number(keys, ROPE_KEY("mscale_all_dim", NULL), 0, 0, 1e3);
    rope->gain = mscale > 0 && all_dim > 0
                     ? rope_yarn_gain(rope->factor, mscale) / rope_yarn_gain(rope->factor, all_dim)
                     : rope_yarn_gain(rope->factor, 1);
    rope->beta_fast =
        key_number(keys, ROPE_KEY("beta_fast", "rope.scaling.yarn_beta_fast"), 32, 1e-6, 1e6);
    rope->beta_slow =
        key_number(keys, ROPE_KEY("beta_slow", "rope.scaling.yarn_beta_slow"), 1, 1e-6, 1e6);
    rope->truncates = key_flag(keys, ROPE_KEY("truncate", NULL), true);
}

static void read_llama3(struct key_reader *keys, struct rope *rope)
{
    rope->low_freq_factor =
        key_number(keys, ROPE_KEY("low_freq_factor", NULL), KEY_REQUIRED, 1e-6, 1e6);
    rope->high_freq_factor =
        key_number(keys, ROPE_KEY("high_freq_factor", NULL), KEY_REQUIRED, 1e-6, 1e6);
}

struct rope rope_read(struct key_reader *keys, int head_dim, double context, double default_theta,
                      double default_original_context, double default_share)
{
    struct rope rope = {keys->gguf ? read_gguf_scaling(keys) : read_json_scaling(keys), .gain = 1};
    if (rope.scaling == ROPE_PROPORTIONAL) {
        double share = read_innermost(keys, JSON_KEY("partial_rotary_factor"), 1, 0, 1);
        rope.dim = head_dim;
        rope.n_still = head_dim / 2 - (int)(share * head_dim / 2);
    } else {
        rope.dim = read_dim(keys, head_dim, default_share);
    }
    rope.theta = read_innermost(keys, KEY("rope_theta", "rope.freq_base"), default_theta, 2, 1e30);

    /* As in transformers, the outermost original context wins. */
    context = fmin(context, 1e12);
    double inner = nonzero_or(key_number(keys, ORIGINAL_CONTEXT, 0, 0, 1e12), context);
    rope.original_context = key_number(keys, JSON_KEY(ORIGINAL_CONTEXT.json),
                                       nonzero_or(default_original_context, inner), 1, 1e12);
    rope.factor = read_factor(keys, &rope, context);

    if (rope.scaling == ROPE_LLAMA3)
        read_llama3(keys, &rope);
    if (rope.scaling == ROPE_YARN)
        read_yarn(keys, &rope);
    if (rope.scaling == ROPE_LONGROPE && !keys->gguf && rope.factor > 1)
        rope.gain = sqrt(1 + log(rope.factor) / log(rope.original_context));

    /* config.json's key replaces the gain, while GGUF's multiplies it. */
    if (rope.scaling == ROPE_YARN || rope.scaling == ROPE_LONGROPE)
        rope.gain = key_number(keys, ROPE_KEY("attention_factor", NULL), rope.gain, 0, 1e3);
    rope.gain *= key_number(keys, GGUF_KEY("rope.scaling.attn_factor"), 1, 0, 1e3);
    return rope;
}

void rope_require_original_context(struct key_reader *keys, const char *feature)
{
    struct key key = ORIGINAL_CONTEXT;
    if (key_number(keys, key, 0, 0, 1e12) == 0 && !key_json(keys, JSON_KEY(key.json)))
        key_fail(keys, EINVAL, "%s is missing, and %s needs it", key_name(keys, key), feature);
}

/* The table. */

/* How GGUF writes a frequency of zero. */
#define STILL_DIVISOR 1e30F

static double ramp(double value, double from, double to)
{
    return fmin(fmax((value - from) / (to - from), 0), 1);
}

/* The index of the frequency that makes `turns` turns over the original context. */
static double index_of_turns(const struct rope *rope, double turns)
{
    return rope->dim * log(rope->original_context / (turns * 2 * M_PI)) / (2 * log(rope->theta));
}

/* From 0 for a frequency that is left alone, to 1 for one that is divided by the whole factor. */
static double interpolation(const struct rope *rope, int index, double frequency)
{
    if (rope->scaling == ROPE_LLAMA3)
        return 1 - ramp(rope->original_context * frequency / (2 * M_PI), rope->low_freq_factor,
                        rope->high_freq_factor);
    if (rope->scaling == ROPE_YARN) {
        double low = index_of_turns(rope, rope->beta_fast);
        double high = index_of_turns(rope, rope->beta_slow);
        low = fmax(rope->truncates ? floor(low) : low, 0);
        high = fmin(rope->truncates ? ceil(high) : high, rope->dim - 1);
        return ramp(index, low, high == low ? high + 0.001 : high);
    }
    return rope->scaling == ROPE_LINEAR || rope->scaling == ROPE_PROPORTIONAL;
}

struct rope_table rope_make_table(const struct rope *rope, const float *divisors)
{
    struct rope_table table = {.dim = rope->dim, .gain = (float)rope->gain};
    for (int i = 0; i < rope->dim / 2 - rope->n_still; i++) {
        if (divisors && divisors[i] >= STILL_DIVISOR)
            continue;
        /* Rounded at the same steps as in training, since far positions magnify the last bit. */
        float frequency = 1 / powf((float)rope->theta, (float)(2 * i) / (float)rope->dim);
        double blend = interpolation(rope, i, frequency);
        frequency /= divisors ? divisors[i] : 1;
        table.frequencies[i] = (float)(frequency * (1 - blend + blend / rope->factor));
    }
    return table;
}
