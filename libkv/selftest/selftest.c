/*
 * The self-test's cases. Each adds one feature to those before it, so that the first row to fail
 * names the faulty kernel.
 *
 * A back end may round a matmul's input to the weights' format, and queries to f16. Any rounding
 * may in turn change a quantised activation. Each tolerance is at least three times the effect of
 * that. A quantised KV cache would magnify the effect, so the KV types have cases of their own, in
 * which nothing is rounded before the store. The last cases allow no difference at all, from `cpu`.
 */
#include "libkv/selftest/selftest.h"

#include <errno.h>
#include <float.h>

#include "kernels/formats/nibble.h"
#include "libkv/selftest/comparison.h"
#include "libkv/selftest/invariance.h"
#include "libkv/selftest/same_bits.h"
#include "libkv/selftest/test_model.h"

/* Floats; bf16 that is quantised at load; several formats in one model; and one quantised format.
 */
enum matrices { BF16, F16, Q8_0, Q4_0, MIXED, STORED, N_MATRICES };

static const struct weight_case {
    enum matrices kind;
    enum format format;
    enum weights weights;
    const char *name; /* if not the format's */
} weight_cases[] = {{BF16, .format = FORMAT_BF16},
                    {F16, .format = FORMAT_F16},
                    {Q8_0, FORMAT_BF16, WEIGHTS_Q8_0, "q8_0"},
                    {Q4_0, FORMAT_BF16, WEIGHTS_Q4_0, "q4_0"},
                    {MIXED, FORMAT_BF16, WEIGHTS_NATIVE, "mixed"},
                    {MIXED, FORMAT_Q4_1, WEIGHTS_NATIVE, "mixed2"},
                    {MIXED, FORMAT_IQ3_S, WEIGHTS_NATIVE, "mixed3"},
                    {STORED, .format = FORMAT_Q8_0},
                    {STORED, .format = FORMAT_Q4_0},
                    {STORED, .format = FORMAT_Q5_0},
                    {STORED, .format = FORMAT_Q5_1},
                    {STORED, .format = FORMAT_Q4_K},
                    {STORED, .format = FORMAT_Q5_K},
                    {STORED, .format = FORMAT_Q6_K},
                    {STORED, .format = FORMAT_Q4_1},
#define CASE(name) {STORED, .format = FORMAT_##name},
                    NIBBLE_FORMATS(CASE)
#undef CASE
};

static const struct sampling samplings[] = {
    {.temperature = 0.7F, .top_p = 1, .repeat_penalty = 1},
    {.temperature = 2, .top_k = 5, .top_p = 1, .repeat_penalty = 1},
    {.temperature = 1.5F, .top_p = 0.4F, .repeat_penalty = 1},
    {.temperature = 1.5F, .top_p = 1, .min_p = 0.3F, .repeat_penalty = 1},
    {.temperature = 1, .top_p = 1, .repeat_penalty = 3},
    {.temperature = 1, .top_p = 1, .repeat_penalty = 1, .presence_penalty = 2},
    {.temperature = 0, .top_p = 1, .repeat_penalty = 1, .frequency_penalty = 1.5F},
    {0, 1.5F, 20, 0.8F, 0.1F, 1.3F, 0.5F, .frequency_penalty = 0.25F},
    {.temperature = 1, .top_p = 1, .repeat_penalty = 1, .n_top = 3},
};

struct test {
    const char *name;
    struct test_model_shape shape;
    int n_prompt;
    float tolerances[N_MATRICES]; /* 0 skips the case for those weights */
    enum comparison_phase compared;
    int first_sampling, n_samplings;
    enum kv_type kv_type;
    bool prefill_only, scores, masks, transfers;
    bool invariance; /* The back end is compared with itself in other batches, not with ref. */
};

enum {
    ROTATED = TEST_MODEL_ATTENTION | TEST_MODEL_ROPE,
    WHOLE = ROTATED | TEST_MODEL_MLP,
    N_VOCAB = 203,
    WIDTH = 96,
};

/* clang-format off */
#define PLAIN {0.04F, 0.006F, 0.18F}
#define ATTENDED {0.07F, 0.015F, 0.2F}

/* The last arguments are the query heads, the KV heads, their size and any window. */
#define SHAPE(parts, n_layers, ...) {parts, n_layers, N_VOCAB, WIDTH, .attention = {.n_heads = __VA_ARGS__}}
#define SAMPLER(name, n_vocab, first, n, ...)                                          \
    {name, {TEST_MODEL_EXACT, 1, n_vocab, WIDTH, .attention = {1, 1, 64, 0}}, 100, {[F16] = 0.01F}, \
     .first_sampling = (first), .n_samplings = (n), __VA_ARGS__}
#define CACHE(name, type, dim, n_prompt)                                                       \
    {name, SHAPE(TEST_MODEL_EXACT | TEST_MODEL_ATTENTION | TEST_MODEL_BIASES, 1, 2, 2, dim), n_prompt, \
     {[F16] = 0.015F}, .kv_type = (type), .prefill_only = (n_prompt) == 0, .transfers = true}
/* Quantised weights, since a GPU keeps the bits only with those. No logprob may change. */
#define BATCHING(name, type, ...)                                                   \
    {name, {WHOLE, 1, 44, 64, {__VA_ARGS__}, .mlp_width = 32}, .tolerances = {[Q8_0] = FLT_MIN}, \
     .kv_type = (type), .invariance = true}
/* Two sliding layers and a full one, each in a cache group of its own. */
#define CACHE_GROUPS(n_prompt, ...)                                                   \
    {"cache groups", {WHOLE | TEST_MODEL_SINKS, 3, 44, 32, {2, 1, 64, 9}, .mlp_width = 32}, n_prompt, \
     {[F16] = 0.04F}, __VA_ARGS__}
#define EXPERTS(name, n_prompt, extras, ...)                                                    \
    {name, {TEST_MODEL_MLP, 2, N_VOCAB, WIDTH, {1, 1, 64, 0}, .mlp_width = 40, .experts = {6, 2, extras}}, n_prompt, \
     __VA_ARGS__}
/* The smallest model with whole blocks of every format. */
#define BLOCKS(name, parts, kind, tolerance) \
    {name, {parts, 1, 44, QUANT_BLOCK_MAX, {1, 1, 32, 0}, .mlp_width = 32}, 50, {[kind] = (tolerance)}, .prefill_only = true}
/* clang-format on */

static const struct test full_tests[] = {
    {"embed, norm, output", SHAPE(0, 1, 1, 1, 64), 20, .tolerances = PLAIN},
    {"gate", SHAPE(TEST_MODEL_MLP, 1, 1, 1, 64), 20, .tolerances = PLAIN},
    {"wide products",
     {TEST_MODEL_MLP, 1, N_VOCAB, 2080, .attention = {1, 1, 64, 0}},
     2,
     .tolerances = PLAIN},
    {"prefill, heads of 64", SHAPE(TEST_MODEL_ATTENTION, 1, 6, 2, 64), 200, ATTENDED,
     .compared = COMPARISON_PREFILL},
    {"prefill, heads of 128", SHAPE(TEST_MODEL_ATTENTION, 1, 4, 1, 128), 150, ATTENDED,
     .compared = COMPARISON_PREFILL},
    {"decode, heads of 64", SHAPE(TEST_MODEL_ATTENTION, 1, 4, 2, 64), COMPARISON_PROMPT_MAX,
     ATTENDED, .compared = COMPARISON_DECODE},
    {"decode, heads of 128", SHAPE(TEST_MODEL_ATTENTION, 1, 4, 1, 128), 300, ATTENDED,
     .compared = COMPARISON_DECODE},
    {"banded products", SHAPE(TEST_MODEL_ATTENTION, 1, 4, 4, 64), 40,
     .tolerances = {[Q8_0] = 0.2F}},
    BLOCKS("stored output matrix", TEST_MODEL_EXACT, STORED, 0.04F),
    {"rope", SHAPE(ROTATED, 1, 2, 2, 64), 100, .tolerances = ATTENDED},
    {"qk norm", SHAPE(ROTATED | TEST_MODEL_QK_NORM, 1, 2, 1, 128), 40, .tolerances = ATTENDED},
    {"biases", SHAPE(WHOLE | TEST_MODEL_BIASES, 1, 7, 1, 64), 40, .tolerances = ATTENDED},
    {"other operations", SHAPE(WHOLE | TEST_MODEL_EXTRAS, 1, 2, 1, 64), 40, .tolerances = ATTENDED},
    {"recurrence", SHAPE(TEST_MODEL_RECURRENT, 1, 1, 1, 64), 40, .tolerances = {[F16] = 0.015F}},
    {"sliding window", SHAPE(TEST_MODEL_ATTENTION, 1, 2, 1, 64, 37), 150,
     .tolerances = {[F16] = 0.015F}},
    {"sinks", SHAPE(TEST_MODEL_ATTENTION | TEST_MODEL_SINKS, 1, 4, 2, 64), 20,
     .tolerances = {[F16] = 0.015F}},
    EXPERTS("experts", 40, false, .tolerances = PLAIN),
    EXPERTS("experts with biases", 40, true, .tolerances = PLAIN),
    {"scoring", SHAPE(0, 1, 1, 1, 64), 20, {[F16] = 0.006F}, .scores = true},
    {"page transfers",
     SHAPE(TEST_MODEL_ATTENTION, 1, 2, 2, 64),
     20,
     {[F16] = 0.015F},
     .transfers = true},
    {"heads of 256", SHAPE(ROTATED | TEST_MODEL_QK_NORM, 1, 4, 2, 256), 140,
     .tolerances = {[F16] = 0.015F}},
    {"heads of 512", SHAPE(ROTATED | TEST_MODEL_QK_NORM, 1, 2, 1, 512), 140,
     .tolerances = {[F16] = 0.015F}},
    CACHE("q8, heads of 64", KV_Q8, 64, 140),
    CACHE("q8, heads of 128", KV_Q8, 128, 70),
    CACHE("q8, heads of 256", KV_Q8, 256, 20),
    CACHE("q8, heads of 512", KV_Q8, 512, 20),
    CACHE("fp8, heads of 64", KV_FP8, 64, 140),
    CACHE("fp8, heads of 128", KV_FP8, 128, 70),
    CACHE("fp8, heads of 256", KV_FP8, 256, 20),
    CACHE("fp8, heads of 512", KV_FP8, 512, 20),
    CACHE("nvfp4, heads of 64", KV_NVFP4, 64, 140),
    CACHE("nvfp4, heads of 128", KV_NVFP4, 128, 70),
    CACHE("nvfp4, heads of 256", KV_NVFP4, 256, 20),
    CACHE("nvfp4, heads of 512", KV_NVFP4, 512, 20),
    /* Filters get more tokens than a block has threads; penalties get so few that they recur. */
    SAMPLER("temperature", 4099, 0, 1),
    SAMPLER("top_k", 4099, 1, 1),
    SAMPLER("top_p", 4099, 2, 1),
    SAMPLER("min_p", 4099, 3, 1),
    SAMPLER("repeat penalty", 43, 4, 1),
    SAMPLER("presence penalty", 43, 5, 1),
    SAMPLER("frequency penalty", 43, 6, 1),
    SAMPLER("all filters", N_VOCAB, 7, 1),
    SAMPLER("top logprobs", 4099, 8, 1),
    SAMPLER("masks", 4099, 0, 8, .masks = true),
    {"model", SHAPE(WHOLE, 2, 4, 2, 64), 100, .tolerances = {0.12F, 0.03F, 0.3F, 0.35F}},
    CACHE_GROUPS(100, .prefill_only = false),
    BLOCKS("stored model", WHOLE, STORED, 0.4F),
    BLOCKS("stored model", WHOLE | TEST_MODEL_MIXED, MIXED, 0.3F),
    BATCHING("batching, heads of 64", KV_NVFP4, 2, 2, 64, 0),
    BATCHING("batching, heads of 128", KV_F16, 4, 1, 128, 0),
    BATCHING("batching, heads of 256", KV_Q8, 2, 1, 256, 0),
    BATCHING("batching, heads of 512", KV_F16, 1, 1, 512, 0),
    BATCHING("batching, window", KV_F16, 2, 1, 64, 300),
    {0},
};

static const struct test quick_tests[] = {
    {"model, heads of 64", SHAPE(WHOLE | TEST_MODEL_BIASES, 2, 2, 1, 64), 280,
     .tolerances = {[BF16] = 0.12F}, .scores = true, .transfers = true},
    {"model, heads of 128", SHAPE(WHOLE | TEST_MODEL_QK_NORM, 1, 2, 1, 128), 40,
     .tolerances = {[Q4_0] = 0.3F}}, /* Its first and last matrices are q8_0. */
    BLOCKS("stored model", WHOLE | TEST_MODEL_MIXED, MIXED, 0.3F),
    {"other operations", SHAPE(WHOLE | TEST_MODEL_EXTRAS, 1, 2, 1, 64), 0,
     .tolerances = {[F16] = 0.015F}, .prefill_only = true},
    {"recurrence", SHAPE(TEST_MODEL_RECURRENT, 1, 1, 1, 64), 0, .tolerances = {[F16] = 0.015F},
     .prefill_only = true},
    CACHE_GROUPS(60, .prefill_only = true),
    EXPERTS("experts", 0, true, {[F16] = 0.006F}, .prefill_only = true),
    SAMPLER("sampling", 67, 0, ARRAY_SIZE(samplings), .masks = true),
    /* The tolerance allows one of its few draws to fall on a boundary between tokens. */
    {"sampling, many tokens",
     {TEST_MODEL_EXACT, 1, 4099, 32, .attention = {1, 1, 64, 0}},
     0,
     {[F16] = 0.05F},
     .n_samplings = 4,
     .prefill_only = true},
    CACHE("heads of 256", KV_F16, 256, 0),
    CACHE("heads of 512", KV_F16, 512, 0),
    CACHE("q8, heads of 64", KV_Q8, 64, 70),
    CACHE("q8, heads of 128", KV_Q8, 128, 0),
    CACHE("q8, heads of 256", KV_Q8, 256, 0),
    CACHE("q8, heads of 512", KV_Q8, 512, 0),
    CACHE("fp8, heads of 64", KV_FP8, 64, 70),
    CACHE("fp8, heads of 128", KV_FP8, 128, 0),
    CACHE("fp8, heads of 256", KV_FP8, 256, 0),
    CACHE("fp8, heads of 512", KV_FP8, 512, 0),
    CACHE("nvfp4, heads of 64", KV_NVFP4, 64, 70),
    CACHE("nvfp4, heads of 128", KV_NVFP4, 128, 0),
    CACHE("nvfp4, heads of 256", KV_NVFP4, 256, 0),
    CACHE("nvfp4, heads of 512", KV_NVFP4, 512, 0),
    {0},
};

#define ROW_FORMAT(number) "%-22s %-7s %10" number " %10" number "  %s\n"

/* Adds a case's row to the table, and its name to its error. Returns `result`. */
static int report(const struct backend_class *class, const char *name, const char *format,
                  float difference, float tolerance, int result, struct buf *table,
                  struct error *error)
{
    if (table)
        buf_printf(table, ROW_FORMAT(".5f"), name, format, difference, tolerance,
                   result < 0 ? "FAILED" : "ok");
    if (result < 0)
        return error_wrap(error, result, "the %s back end failed its self-test at \"%s\" in %s",
                          class->name, name, format);
    return 0;
}

static int run_test(const struct test *test, const struct weight_case *weight_case,
                    const struct backend_class *class, struct backend_config config,
                    struct buf *table, struct error *error)
{
    CLEANUP(test_model_destroy) struct test_model test_model;
    test_model_init(&test_model, test->shape, weight_case->format);
    config.weights = weight_case->weights;
    config.kv_type = test->kv_type;
    struct comparison comparison = {
        .program = &test_model.program,
        .n_prompt = test->n_prompt,
        .compared = test->compared,
        .tolerance = test->tolerances[weight_case->kind],
        .prefill_only = test->prefill_only,
        .scores = test->scores,
        .masks = test->masks,
        .transfers = test->transfers,
        .samplings = samplings + test->first_sampling,
        .n_samplings = test->n_samplings,
    };
    float difference;
    int r = test->invariance
                ? invariance_run(&test_model.program, class, &config, &difference, error)
                : comparison_run(&comparison, class, &config, &difference, error);
    if (r < 0)
        difference = NAN;
    else if (test->invariance && difference > 0)
        r = error_set(error, EDOM, "%.1f%% of its logprobs depend on the batch", 100 * difference);
    else if (difference > comparison.tolerance)
        r = error_set(error, EDOM, "its results differ from ref's by %.3g, and may by %g",
                      difference, comparison.tolerance);

    const char *format = weight_case->name ?: format_name(weight_case->format);
    return report(class, test->name, format, difference, comparison.tolerance, r, table, error);
}

/*
 * A GPU chooses its matmul's tiles by the batch, and by whether they would give most of its SMs a
 * block. So the MLP grows with the GPU, and these batches then reach every tiling.
 */
static int run_same_bits(enum format format, bool has_experts, const struct backend_class *class,
                         const struct backend_config *config, struct buf *table,
                         struct error *error)
{
    const char *name = has_experts ? "experts, cpu's bits" : "gated mlp, cpu's bits";
    struct backend_device gpu = {.n_sms = 1};
    int r = class->describe ? class->describe(config, &gpu, error) : 0;
    struct same_bits test = {format, QUANT_BLOCK_MAX, 48 * gpu.n_sms + 8,
                             format % 2 ? ACTIVATION_SILU : ACTIVATION_GELU_TANH,
                             .batches = (int[]){1, 13, 40, 70, 0}};
    if (has_experts) {
        test.mlp_width = DIV_UP(test.mlp_width, 8);
        test.experts = (struct test_experts_shape){6, 2, .has_extras = format % 2};
    }
    float fraction = NAN;
    if (r >= 0)
        r = same_bits_run(&test, class, config, &fraction, error);
    if (r >= 0 && fraction > 0)
        r = error_set(error, EDOM, "%.0f%% of its results differ from cpu's", 100 * fraction);
    return report(class, name, format_name(format), fraction, 0, r, table, error);
}

int selftest_run(const struct backend_class *class, const struct backend_config *config, bool quick,
                 struct buf *table, struct error *error)
{
    if (table)
        buf_printf(table, ROW_FORMAT("s"), "case", "format", "difference", "tolerance", "result");
    int result = 0;
    for (const struct test *test = quick ? quick_tests : full_tests; test->name; test++) {
        if (quick && test->kv_type != KV_F16 && test->kv_type != config->kv_type)
            continue;
        for (size_t i = 0; i < ARRAY_SIZE(weight_cases); i++) {
            if (test->tolerances[weight_cases[i].kind] == 0)
                continue;
            struct error later;
            int r = run_test(test, &weight_cases[i], class, *config, table,
                             result < 0 ? &later : error);
            result = result < 0 ? result : r;
            /* The cases after a failure matter only to the table. */
            if (result < 0 && !table)
                return result;
        }
    }
    for (int format = FORMAT_Q8_0; format < N_FORMATS && same_bits_applies(class); format++) {
        struct error later;
        if (quick && format != FORMAT_Q4_K)
            continue;
        for (int has_experts = 0; has_experts < 2; has_experts++) {
            int r = run_same_bits(format, has_experts, class, config, table,
                                  result < 0 ? &later : error);
            result = result < 0 ? result : r;
        }
    }
    return result;
}
