/*
 * A back end returns only logprobs, and its log-sum-exp rounds in its own way. So the program ends
 * by making a value y into the logit -2^60 max(y, 0). The largest logit is then 0, the log-sum-exp
 * vanishes beside any logit that is not, and the logprob of a positive y carries all of y's bits.
 */
#include "libkv/selftest/same_bits.h"

#include <assert.h>

#include "common/base/alloc.h"
#include "common/base/random.h"
#include "libkv/selftest/test_model.h"

enum { N_TOKENS = 64, ROWS_MAX = 256, N_SAMPLES = 128, SMALLEST_COMPARED = 1000 };

#define ADD(model, ...) program_add(&(model)->program, (struct op){.kind = __VA_ARGS__})

static int linear(struct test_model *model, int in, int width)
{
    return ADD(model, OP_MATMUL, .in = in,
               .weight = test_model_tensor(model, "weight", width, model->program.ops[in].width),
               .bias = test_model_tensor(model, "bias", 1, width));
}

static int gated_mlp(struct test_model *model, const struct same_bits *test, int in)
{
    if (test->experts.n_experts) {
        model->experts = (struct test_experts){test->experts, test->mlp_width, test->activation,
                                               test_model_tensor, .context = model};
        return test_experts_add(&model->experts, &model->program, in);
    }
    int gate = linear(model, in, test->mlp_width), up = linear(model, in, test->mlp_width);
    gate = ADD(model, OP_ACTIVATION, .in = gate, .attributes.activation = test->activation);
    return linear(model, ADD(model, OP_MUL, .in = gate, .in2 = up), test->width);
}

static void build(struct test_model *model, const struct same_bits *test)
{
    *model = (struct test_model){.format = test->format, .program.vocab_size = test->width};
    /* Back ends size their KV pages from the layers, so there must be one. */
    program_add_layer(&model->program, (struct layer_shape){1, 1, 64, 0});
    int x =
        ADD(model, OP_EMBED, .weight = test_model_tensor(model, "embed", N_TOKENS, test->width));
    int y = test->mlp_width ? gated_mlp(model, test, x) : linear(model, x, test->width);
    y = ADD(model, OP_SELECT, .in = ADD(model, OP_ADD, .in = x, .in2 = y));
    y = ADD(model, OP_ACTIVATION, .in = y, .attributes.activation = ACTIVATION_RELU);
    ADD(model, OP_SAMPLE, .in = ADD(model, OP_SCALE, .in = y, .attributes.factor = -0x1p60F));
}

struct tally {
    int n_compared, n_different;
};

/* Compares N_SAMPLES outputs of one step, which are spread over its rows and columns. */
static int compare_step(struct backend *backends[2], int width, int n_rows, struct tally *tally,
                        struct error *error)
{
    int32_t tokens[ROWS_MAX], columns[N_SAMPLES], block_table[ROWS_MAX / PAGE_TOKENS] = {0};
    struct batch_output outputs[N_SAMPLES];
    struct sampled_token sampled[2][N_SAMPLES];
    assert(n_rows <= ROWS_MAX);
    for (int i = 0; i < n_rows; i++)
        tokens[i] = (int32_t)(random_at(n_rows, i) % N_TOKENS);
    for (int i = 0; i < N_SAMPLES; i++) {
        columns[i] = (int32_t)(random_at(n_rows, ROWS_MAX + i) % width);
        outputs[i] = (struct batch_output){(i + 1) * (n_rows - 1) / N_SAMPLES, SAMPLING_NEUTRAL,
                                           .score = &columns[i]};
    }
    struct batch_seq seq = {0, n_rows, 0, .block_tables = {block_table}};
    struct batch batch = {tokens, &seq, outputs, n_rows, 1, N_SAMPLES};
    for (int i = 0; i < 2; i++) {
        backends[i]->class->submit(backends[i], &batch);
        int r = backends[i]->class->collect(backends[i], sampled[i], error);
        if (r < 0)
            return r;
    }
    for (int i = 0; i < N_SAMPLES; i++) {
        float got = sampled[0][i].logprob, expected = sampled[1][i].logprob;
        if (got > -SMALLEST_COMPARED && expected > -SMALLEST_COMPARED)
            continue; /* y is negative. */
        tally->n_compared++;
        tally->n_different += got != expected;
    }
    return 0;
}

bool same_bits_applies(const struct backend_class *class)
{
    const char *isa;
    struct error error;
    return class != &backend_cpu && class != &backend_ref &&
           backend_cpu.probe(&(struct backend_config){0}, &isa, &error) >= 0 &&
           strcmp(isa, "portable") != 0;
}

int same_bits_run(const struct same_bits *test, const struct backend_class *class,
                  const struct backend_config *config, float *fraction, struct error *error)
{
    CLEANUP(test_model_destroy) struct test_model model;
    build(&model, test);
    struct backend_config sized = *config;
    sized.weights = WEIGHTS_NATIVE;
    sized.max_tokens = sized.context = ROWS_MAX;
    sized.max_outputs = N_SAMPLES;
    sized.max_seqs = sized.n_pages = 1;

    CLEANUP(backend_closep) struct backend *subject = NULL;
    CLEANUP(backend_closep) struct backend *cpu = NULL;
    int r = class->open(&model.program, &sized, &subject, error);
    sized.isa = NULL; /* The subject's is a GPU's. */
    sized.n_threads = 1;
    if (r >= 0)
        r = backend_cpu.open(&model.program, &sized, &cpu, error);
    struct tally tally = {0};
    for (const int *n_rows = test->batches; r >= 0 && *n_rows; n_rows++)
        r = compare_step((struct backend *[]){subject, cpu}, test->width, *n_rows, &tally, error);
    *fraction = tally.n_compared ? (float)tally.n_different / (float)tally.n_compared : 1;
    return r;
}
