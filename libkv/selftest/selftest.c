/*
 * The cases, each adding one thing to those before it, so that the first bad row names the fault.
 *
 * A back end may round the inputs of products to the weights' format and queries to f16, and under
 * q8_0 need not quantise activations. Tolerances are at least three times what that changes. The
 * smaller KV types would magnify it, so they have cases of their own, where nothing is rounded
 * before the store.
 */
#include "selftest/selftest.h"

#include <errno.h>

#include "selftest/specimen.h"
#include "selftest/trial.h"

enum matrices { BF16, F16, Q8_0, N_WEIGHTS };

static const struct {
    const char *name;
    enum format format;
} weights_table[] = {{"bf16", FORMAT_BF16}, {"f16", FORMAT_F16}, {"q8_0", FORMAT_BF16}};

static const struct sampling samplings[] = {
    {.temperature = 0.7F, .top_p = 1, .repeat_penalty = 1},
    {.temperature = 2, .top_k = 5, .top_p = 1, .repeat_penalty = 1},
    {.temperature = 1.5F, .top_p = 0.4F, .repeat_penalty = 1},
    {.temperature = 1.5F, .top_p = 1, .min_p = 0.3F, .repeat_penalty = 1},
    {.temperature = 1, .top_p = 1, .repeat_penalty = 3},
    {.temperature = 1, .top_p = 1, .repeat_penalty = 1, .presence_penalty = 2},
    {.temperature = 0, .top_p = 1, .repeat_penalty = 1, .frequency_penalty = 1.5F},
    {0, 1.5F, 20, 0.8F, 0.1F, 1.3F, 0.5F, .frequency_penalty = 0.25F},
};

struct test {
    const char *name;
    struct specimen_shape shape;
    int n_prompt;
    float tolerances[N_WEIGHTS]; /* 0: not run with such weights */
    enum trial_phase judged;
    int first_sampling, n_samplings;
    enum kv_type kv_type;
    bool scores, transfers;
};

enum {
    ROTATED = SPECIMEN_ATTENTION | SPECIMEN_ROPE,
    WHOLE = ROTATED | SPECIMEN_MLP,
    N_VOCAB = 203,
    WIDTH = 96,
};

/* clang-format off */
#define PLAIN {0.04F, 0.006F, 0.18F}
#define ATTENDED {0.07F, 0.015F, 0.2F}

/* The last three arguments are the query heads, the KV heads and their size. */
#define SHAPE(parts, n_layers, ...) {parts, n_layers, N_VOCAB, WIDTH, {__VA_ARGS__}}
#define SAMPLER(name, n_vocab, first, n)                                          \
    {name, {SPECIMEN_EXACT, 1, n_vocab, WIDTH, {1, 1, 64}}, 100, {[F16] = 0.01F}, \
     .first_sampling = (first), .n_samplings = (n)}
#define CACHE(name, type, dim, n_prompt)                                                       \
    {name, SHAPE(SPECIMEN_EXACT | SPECIMEN_ATTENTION | SPECIMEN_BIASES, 1, 2, 2, dim), n_prompt, \
     {[F16] = 0.015F}, .kv_type = (type), .transfers = true}
/* clang-format on */

static const struct test full_tests[] = {
    {"embed, norm, output", SHAPE(0, 1, 1, 1, 64), 20, .tolerances = PLAIN},
    {"gate", SHAPE(SPECIMEN_MLP, 1, 1, 1, 64), 20, .tolerances = PLAIN},
    {"wide products", {SPECIMEN_MLP, 1, N_VOCAB, 2080, {1, 1, 64}}, 2, .tolerances = PLAIN},
    {"prefill, heads of 64", SHAPE(SPECIMEN_ATTENTION, 1, 6, 2, 64), 200, ATTENDED,
     .judged = TRIAL_PREFILL},
    {"prefill, heads of 128", SHAPE(SPECIMEN_ATTENTION, 1, 4, 1, 128), 150, ATTENDED,
     .judged = TRIAL_PREFILL},
    {"decode, heads of 64", SHAPE(SPECIMEN_ATTENTION, 1, 4, 2, 64), TRIAL_PROMPT_MAX, ATTENDED,
     .judged = TRIAL_DECODE},
    {"decode, heads of 128", SHAPE(SPECIMEN_ATTENTION, 1, 4, 1, 128), 300, ATTENDED,
     .judged = TRIAL_DECODE},
    {"banded products", SHAPE(SPECIMEN_ATTENTION, 1, 4, 4, 64), 20, .tolerances = {[Q8_0] = 0.2F}},
    {"rope", SHAPE(ROTATED, 1, 2, 2, 64), 100, .tolerances = ATTENDED},
    {"qk norm", SHAPE(ROTATED | SPECIMEN_QK_NORM, 1, 2, 1, 128), 40, .tolerances = ATTENDED},
    {"biases", SHAPE(WHOLE | SPECIMEN_BIASES, 1, 7, 1, 64), 40, .tolerances = ATTENDED},
    {"scoring", SHAPE(0, 1, 1, 1, 64), 20, {[F16] = 0.006F}, .scores = true},
    {"page transfers",
     SHAPE(SPECIMEN_ATTENTION, 1, 2, 2, 64),
     20,
     {[F16] = 0.015F},
     .transfers = true},
    CACHE("q8, heads of 64", KV_Q8, 64, 140),
    CACHE("q8, heads of 128", KV_Q8, 128, 70),
    CACHE("fp8, heads of 64", KV_FP8, 64, 140),
    CACHE("fp8, heads of 128", KV_FP8, 128, 70),
    CACHE("nvfp4, heads of 64", KV_NVFP4, 64, 140),
    CACHE("nvfp4, heads of 128", KV_NVFP4, 128, 70),
    /* Filters meet more tokens than a block has threads; penalties so few that they recur. */
    SAMPLER("temperature", 4099, 0, 1),
    SAMPLER("top_k", 4099, 1, 1),
    SAMPLER("top_p", 4099, 2, 1),
    SAMPLER("min_p", 4099, 3, 1),
    SAMPLER("repeat penalty", 43, 4, 1),
    SAMPLER("presence penalty", 43, 5, 1),
    SAMPLER("frequency penalty", 43, 6, 1),
    SAMPLER("all filters", N_VOCAB, 7, 1),
    {"model", SHAPE(WHOLE, 2, 4, 2, 64), 100, .tolerances = {0.12F, 0.03F, 0.3F}},
    {0},
};

static const struct test quick_tests[] = {
    {"model, heads of 64", SHAPE(WHOLE | SPECIMEN_BIASES, 2, 2, 1, 64), 280,
     .tolerances = {[BF16] = 0.12F}, .scores = true, .transfers = true},
    {"model, heads of 128", SHAPE(WHOLE | SPECIMEN_QK_NORM, 1, 2, 1, 128), 40,
     .tolerances = {[Q8_0] = 0.3F}},
    SAMPLER("sampling", 67, 0, ARRAY_SIZE(samplings)),
    /* Of its few draws, one may fall on an edge. */
    {"sampling, many tokens",
     {SPECIMEN_EXACT, 1, 4099, 32, {1, 1, 64}},
     0,
     {[F16] = 0.05F},
     .n_samplings = 4},
    CACHE("q8, heads of 64", KV_Q8, 64, 70),
    CACHE("q8, heads of 128", KV_Q8, 128, 0),
    CACHE("fp8, heads of 64", KV_FP8, 64, 70),
    CACHE("fp8, heads of 128", KV_FP8, 128, 0),
    CACHE("nvfp4, heads of 64", KV_NVFP4, 64, 70),
    CACHE("nvfp4, heads of 128", KV_NVFP4, 128, 0),
    {0},
};

#define ROW_FORMAT(number) "%-22s %-6s %10" number " %10" number "  %s\n"

static int run_test(const struct test *test, enum matrices weights,
                    const struct backend_class *class, struct backend_config config,
                    struct buf *table, struct error *error)
{
    CLEANUP(specimen_destroy) struct specimen specimen;
    specimen_init(&specimen, test->shape, weights_table[weights].format);
    config.weights = weights == Q8_0 ? WEIGHTS_Q8_0 : WEIGHTS_NATIVE;
    config.kv_type = test->kv_type;
    struct trial trial = {
        .program = &specimen.program,
        .n_prompt = test->n_prompt,
        .judged = test->judged,
        .tolerance = test->tolerances[weights],
        .scores = test->scores,
        .transfers = test->transfers,
        .samplings = samplings + test->first_sampling,
        .n_samplings = test->n_samplings,
    };
    float difference;
    int r = trial_run(&trial, class, &config, &difference, error);
    if (r < 0)
        difference = NAN;
    else if (difference > trial.tolerance)
        r = error_set(error, EDOM, "its results differ from ref's by %.3g, and may by %g",
                      difference, trial.tolerance);

    const char *format = weights_table[weights].name;
    if (table)
        buf_printf(table, ROW_FORMAT(".5f"), test->name, format, difference, trial.tolerance,
                   r < 0 ? "FAILED" : "ok");
    if (r < 0)
        return error_wrap(error, r, "the %s back end failed its self-test at \"%s\" in %s",
                          class->name, test->name, format);
    return 0;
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
        for (enum matrices weights = 0; weights < N_WEIGHTS; weights++) {
            if (test->tolerances[weights] == 0)
                continue;
            struct error later;
            int r = run_test(test, weights, class, *config, table, result < 0 ? &later : error);
            result = result < 0 ? result : r;
            /* Only a table has use for the cases after a bad one. */
            if (result < 0 && !table)
                return result;
        }
    }
    return result;
}
