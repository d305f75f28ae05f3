#include "libkv/selftest/test_model.h"

#include <assert.h>

#include "common/base/alloc.h"
#include "common/base/random.h"
#include "libkv/selftest/random_block.h"
#include "libkv/selftest/transformer.h"

enum { MLP_WIDTH = 160, N_PADDING_TOKENS = 3 };

/* The ratio of the magnitudes of a matmul's output and input. */
static float gain_of(unsigned parts, const char *name)
{
    if (strstr(name, "o_proj"))
        return parts & TEST_MODEL_ATTENTION ? 1 : 0;
    if (strstr(name, "down_proj"))
        return parts & TEST_MODEL_MLP ? 1 : 0;
    /* Flat attention would average a long context to nothing, and flat logits would hide faults. */
    return strstr(name, "q_proj") || strstr(name, "lm_head") ? 2 : 1;
}

/* Uniform within `radius` of `centre`; and if `step` is set, rounded to odd multiples of it. */
struct distribution {
    float centre, radius, step;
};

static struct distribution distribution_of(unsigned parts, const char *name, int n_columns)
{
    bool exact = parts & TEST_MODEL_EXACT;
    if (strstr(name, "norm"))
        return (struct distribution){.centre = 1, .radius = exact ? 0 : 0.5F};
    if (strstr(name, "sinks"))
        return (struct distribution){.centre = 2, .radius = 2};
    if (strstr(name, "embed"))
        return (struct distribution){.radius = 1, .step = exact ? 1 : 0};
    if (strstr(name, "log_rates")) /* for memories of about 2 to 100 tokens */
        return (struct distribution){.centre = -2.5F, .radius = 2};
    if (strstr(name, "bias"))
        return (struct distribution){.radius = 0.5F, .step = exact ? 0x1p-9F : 0};
    return (struct distribution){.radius = gain_of(parts, name) * sqrtf(3.0F / (float)n_columns),
                                 .step = exact ? 0x1p-9F : 0};
}

static void *make_floats(uint64_t seed, enum format format, int n, struct distribution distribution)
{
    uint16_t *data = xcalloc(n, sizeof *data);
    for (int i = 0; i < n; i++) {
        float value =
            distribution.centre + distribution.radius * (2 * (float)random_unit_at(seed, i) - 1);
        if (distribution.step > 0 && distribution.radius > 0)
            value = (2 * floorf(value / (2 * distribution.step)) + 1) * distribution.step;
        data[i] = format == FORMAT_F16 ? f16_from_f32(value) : f32_to_bits(value) >> 16;
    }
    return data;
}

/* Random bits, except for each block's scale and min, which keep values within about `radius`. */
static void *make_blocks(uint64_t seed, enum format format, size_t size, float radius)
{
    uint8_t *data = xmalloc(size);
    for (size_t i = 0; i < size; i++)
        data[i] = (uint8_t)random_at(seed, i);
    for (size_t at = 0; at < size; at += format_shape(format).block_bytes)
        random_block_scale(format, data + at,
                           (0.5F + (float)random_unit_at(seed, size + at)) * radius);
    return data;
}

static enum format format_of(const struct test_model *test_model, const char *name, int n_rows)
{
    static const struct {
        const char *name;
        enum format format;
    } mixture[] = {
        {"embed", FORMAT_Q4_K},   {"q_proj", FORMAT_Q4_K},    {"k_proj", FORMAT_Q5_K},
        {"v_proj", FORMAT_Q6_K},  {"o_proj", FORMAT_Q5_0},    {"gate_proj", FORMAT_Q4_0},
        {"up_proj", FORMAT_Q8_0}, {"down_proj", FORMAT_Q5_1},
    };
    unsigned parts = test_model->shape.parts;
    if (n_rows == 1 || strstr(name, "taps") || (parts & TEST_MODEL_EXACT && strstr(name, "embed")))
        return format_is_quantised(test_model->format) ? FORMAT_BF16 : test_model->format;
    for (size_t i = 0; parts & TEST_MODEL_MIXED && i < ARRAY_SIZE(mixture); i++)
        if (strstr(name, mixture[i].name))
            return mixture[i].format + MAX((int)test_model->format - FORMAT_Q8_0, 0);
    return test_model->format;
}

const struct tensor *test_model_tensor(void *context, const char *name, int n_rows, int n_columns)
{
    struct test_model *test_model = context;
    struct distribution distribution = distribution_of(test_model->shape.parts, name, n_columns);
    enum format format = format_of(test_model, name, n_rows);
    uint64_t seed = test_model->n_tensors;
    void *data = format_is_quantised(format)
                     ? make_blocks(seed, format, n_rows * format_row_bytes(format, n_columns),
                                   distribution.radius)
                     : make_floats(seed, format, n_rows * n_columns, distribution);
    assert(test_model->n_tensors < (int)ARRAY_SIZE(test_model->tensors));
    struct tensor *tensor = &test_model->tensors[test_model->n_tensors++];
    *tensor = random_block_tensor(data, format, n_rows, n_columns);
    return tensor;
}

void test_model_init(struct test_model *test_model, struct test_model_shape shape,
                     enum format format)
{
    /* Two value heads share a key head of the usual size. Each has a whole tile and a part. */
    static const struct delta_shape delta = {1, 2, 128, 40, .has_log_rates = true};
    *test_model = (struct test_model){.shape = shape, .format = format};
    test_model->experts =
        (struct test_experts){shape.experts, shape.mlp_width ?: MLP_WIDTH,
                              .make_tensor = test_model_tensor, .context = test_model};
    test_model->program = transformer_build(&(struct transformer_spec){
        .n_layers = shape.n_layers,
        .width = shape.width,
        .mlp_width = shape.mlp_width ?: MLP_WIDTH,
        .n_logits = shape.n_vocab,
        .vocab_size = shape.n_vocab - N_PADDING_TOKENS,
        .attention = shape.attention,
        .delta = shape.parts & TEST_MODEL_RECURRENT ? delta : (struct delta_shape){0},
        .n_taps = CONV_TAPS_MAX,
        /* Either lost in rounding, or large enough that leaving it out would show. */
        .norm_epsilon = shape.parts & TEST_MODEL_EXACT ? 1e-12F : 0.1F,
        .rope_gain = shape.parts & TEST_MODEL_ROPE ? 1.1F : 0, /* as with YaRN */
        .has_biases = shape.parts & TEST_MODEL_BIASES,
        .has_qk_norm = shape.parts & TEST_MODEL_QK_NORM,
        .has_sinks = shape.parts & TEST_MODEL_SINKS,
        .has_extras = shape.parts & TEST_MODEL_EXTRAS,
        .experts = shape.experts.n_experts ? &test_model->experts : NULL,
        .make_tensor = test_model_tensor,
        .context = test_model,
    });
}

void test_model_destroy(struct test_model *test_model)
{
    program_free(&test_model->program);
    for (int i = 0; i < test_model->n_tensors; i++)
        free((void *)test_model->tensors[i].data);
}
