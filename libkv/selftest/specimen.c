#include "selftest/specimen.h"

#include <assert.h>

#include "base/alloc.h"
#include "base/random.h"
#include "model/llama.h"

enum { MLP_WIDTH = 160, N_PADDING_TOKENS = 3 };

/* How much larger than its input a matrix's result is. */
static float gain_of(unsigned parts, const char *name)
{
    if (strstr(name, "o_proj"))
        return parts & SPECIMEN_ATTENTION ? 1 : 0;
    if (strstr(name, "down_proj"))
        return parts & SPECIMEN_MLP ? 1 : 0;
    /* Flat attention would average a long context to nothing, and flat logits would hide faults. */
    return strstr(name, "q_proj") || strstr(name, "lm_head") ? 2 : 1;
}

/* Values are uniform within `radius` of `centre`, then if `step` is set odd multiples of it. */
struct spread {
    float centre, radius, step;
};

static struct spread spread_of(unsigned parts, const char *name, int n_columns)
{
    bool exact = parts & SPECIMEN_EXACT;
    if (strstr(name, "norm"))
        return (struct spread){.centre = 1, .radius = exact ? 0 : 0.5F};
    if (strstr(name, "embed"))
        return (struct spread){.radius = 1, .step = exact ? 1 : 0};
    if (strstr(name, "bias"))
        return (struct spread){.radius = 0.5F, .step = exact ? 0x1p-9F : 0};
    return (struct spread){.radius = gain_of(parts, name) * sqrtf(3.0F / (float)n_columns),
                           .step = exact ? 0x1p-9F : 0};
}

static bool has_tensor(const void *context, const char *name)
{
    return true;
}

static int make_tensor(const void *context, const char *name, int n_rows, int n_columns,
                       const struct tensor **out, struct error *error)
{
    struct specimen *specimen = (struct specimen *)context;
    struct spread spread = spread_of(specimen->shape.parts, name, n_columns);
    uint16_t *data = xcalloc((size_t)n_rows * n_columns, sizeof *data);
    for (int i = 0; i < n_rows * n_columns; i++) {
        float unit = (float)random_unit_at(specimen->n_tensors, i);
        float value = spread.centre + spread.radius * (2 * unit - 1);
        if (spread.step > 0 && spread.radius > 0)
            value = (2 * floorf(value / (2 * spread.step)) + 1) * spread.step;
        data[i] = specimen->format == FORMAT_F16 ? f16_from_f32(value) : f32_to_bits(value) >> 16;
    }
    assert(specimen->n_tensors < (int)ARRAY_SIZE(specimen->tensors));
    struct tensor *tensor = &specimen->tensors[specimen->n_tensors++];
    *tensor = (struct tensor){data, specimen->format, n_rows, n_columns, false, 0};
    *out = tensor;
    return 0;
}

void specimen_init(struct specimen *specimen, struct specimen_shape shape, enum format format)
{
    *specimen = (struct specimen){.shape = shape, .format = format};
    bool biased = shape.parts & SPECIMEN_BIASES;
    struct config config = {
        .n_layers = shape.n_layers,
        .n_vocab = shape.n_vocab,
        .width = shape.width,
        .mlp_width = MLP_WIDTH,
        .attention = shape.attention,
        .qkv_bias = biased,
        .output_bias = biased,
        .mlp_bias = biased,
        .qk_norm = shape.parts & SPECIMEN_QK_NORM,
        /* Either lost in rounding, or large enough to be missed. */
        .norm_epsilon = shape.parts & SPECIMEN_EXACT ? 1e-12F : 0.1F,
        .rope = {.theta = 1e4, .factor = 1},
    };
    struct tensor_source source = {has_tensor, make_tensor, specimen};
    struct program *program = &specimen->program;
    struct error error;
    if (llama_build(&config, &source, shape.n_vocab - N_PADDING_TOKENS, program, &error) < 0)
        abort(); /* Only the source can fail, and this one does not. */

    if (shape.parts & SPECIMEN_ROPE)
        program->rope_gain = 1.1F; /* as with YaRN */
    else
        memset(program->rope_frequencies, 0, sizeof program->rope_frequencies);
}

void specimen_destroy(struct specimen *specimen)
{
    program_free(&specimen->program);
    for (int i = 0; i < specimen->n_tensors; i++)
        free((void *)specimen->tensors[i].data);
}
