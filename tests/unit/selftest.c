/* The self-test passes the cpu back end, and finds faults planted in it in the right row. */
#include "libkv/selftest/selftest.h"
#include "kernels/ir/token_counts.h"
#include "libkv/selftest/same_bits.h"

#include <errno.h>
#include <limits.h>

#include "common/base/alloc.h"
#include "libkv/selftest/invariance.h"
#include "libkv/selftest/test_model.h"
#include "tests/support/unit.h"

/* A fault corrupts a copy of the program, or of each batch; or else it is one of the flags. */
struct fault {
    const char *name, *format; /* of the first row to fail */
    void (*in_program)(struct program *program);
    void (*in_batch)(struct batch *batch);
    bool only_quantised, drops_copies, drops_writes;
    enum kv_type ignored_type; /* This KV type is stored as f16. */
};

struct faulty {
    struct backend backend;
    struct backend *cpu;
    struct program program;
    struct op ops[64];
    struct rope_table rope;
    struct batch batch;
    struct batch_seq seqs[32];
    struct batch_output outputs[128];
    struct token_counts counts[128];
};

/* These are global because `open` has no context argument. */
static const struct fault *planted;
static const struct backend_class faulty_class;
static int n_opens, first_open, last_open; /* Opens outside this range fail, to save time. */

static int faulty_open(const struct program *program, const struct backend_config *config,
                       struct backend **out, struct error *error)
{
    if (++n_opens < first_open || n_opens > last_open)
        return error_set(error, ECANCELED, "not now");
    struct faulty *faulty = xmalloc(sizeof *faulty);
    *faulty = (struct faulty){.backend = {&faulty_class}, .program = *program};
    faulty->program.ops = memcpy(faulty->ops, program->ops, program->n_ops * sizeof(struct op));
    if (program->n_ropes > 0)
        faulty->program.ropes = memcpy(&faulty->rope, program->ropes, sizeof faulty->rope);
    if (planted->in_program && (config->weights || !planted->only_quantised))
        planted->in_program(&faulty->program);
    *out = &faulty->backend;
    struct backend_config own = *config;
    own.kv_type = config->kv_type == planted->ignored_type ? KV_F16 : config->kv_type;
    return backend_cpu.open(&faulty->program, &own, &faulty->cpu, error);
}

static struct backend_needs faulty_measure(const struct program *program,
                                           const struct backend_config *config)
{
    struct backend_config largest = *config;
    largest.kv_type = KV_F16;
    return backend_cpu.measure(program, &largest);
}

static struct backend *cpu_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct faulty, backend)->cpu;
}

static void faulty_close(struct backend *backend)
{
    struct faulty *faulty = CONTAINER_OF(backend, struct faulty, backend);
    backend_close(faulty->cpu);
    free(faulty);
}

static void faulty_submit(struct backend *backend, const struct batch *batch)
{
    struct faulty *faulty = CONTAINER_OF(backend, struct faulty, backend);
    faulty->batch = *batch;
    faulty->batch.seqs = memcpy(faulty->seqs, batch->seqs, batch->n_seqs * sizeof *batch->seqs);
    faulty->batch.outputs =
        memcpy(faulty->outputs, batch->outputs, batch->n_outputs * sizeof *batch->outputs);
    if (planted->in_batch)
        planted->in_batch(&faulty->batch);
    for (int i = 0; i < batch->n_outputs; i++) {
        struct batch_output *output = &faulty->outputs[i];
        token_counts_update(&faulty->counts[i], output, output->n_history,
                            faulty->program.vocab_size);
        output->counts = &faulty->counts[i];
    }
    backend_cpu.submit(faulty->cpu, &faulty->batch);
}

static int faulty_collect(struct backend *backend, struct sampled_token *sampled,
                          struct error *error)
{
    struct faulty *faulty = CONTAINER_OF(backend, struct faulty, backend);
    int r = backend_cpu.collect(faulty->cpu, sampled, error);
    for (int i = 0; i < faulty->batch.n_outputs; i++)
        token_counts_destroy(&faulty->counts[i]);
    return r;
}

static void faulty_copy_page(struct backend *backend, int from, int to)
{
    if (!planted->drops_copies)
        backend_cpu.copy_page(cpu_of(backend), from, to);
}

static bool faulty_read_page(struct backend *backend, int page, void *bytes)
{
    return backend_cpu.read_page(cpu_of(backend), page, bytes);
}

static bool faulty_write_page(struct backend *backend, int page, const void *bytes)
{
    return planted->drops_writes || backend_cpu.write_page(cpu_of(backend), page, bytes);
}

static const struct backend_class faulty_class = {
    .name = "faulty",
    .measure = faulty_measure,
    .open = faulty_open,
    .close = faulty_close,
    .submit = faulty_submit,
    .collect = faulty_collect,
    .copy_page = faulty_copy_page,
    .read_page = faulty_read_page,
    .write_page = faulty_write_page,
};

#define OP_FAULT(name, of_kind, statement)                         \
    static void name(struct program *program)                      \
    {                                                              \
        struct op *ops = program->ops;                             \
        for (struct op *op = ops; op < ops + program->n_ops; op++) \
            if (op->kind == (of_kind))                             \
                (statement);                                       \
    }
OP_FAULT(forget_epsilon, OP_NORM, op->attributes.epsilon = 1e-12F)
OP_FAULT(gate_with_up, OP_ACTIVATION, ops[op->in].weight = ops[op->in + 1].weight)
OP_FAULT(store_keys_as_values, OP_KV_STORE, ops[op->in2].weight = ops[op->in2 - 1].weight)
OP_FAULT(weigh_experts_otherwise, OP_ROUTE, op->attributes.renormalises ^= 1)
OP_FAULT(skip_the_clamp, OP_EXPERTS, op->attributes.cap = 0)
OP_FAULT(skip_biases, OP_MATMUL, op->bias = NULL)
OP_FAULT(attend_to_layer_0, OP_ATTENTION, op->attributes.layer = 0)
OP_FAULT(skip_position_scale, OP_POSITION_SCALE, op->attributes.factor = 0)
OP_FAULT(skip_scale, OP_SCALE, op->attributes.factor = 1)
OP_FAULT(skip_softcap, OP_SOFTCAP, op->attributes.cap = 100)
OP_FAULT(view_other_columns, OP_VIEW, op->attributes.first_column = 0)
/* The smallest change that a float can have. */
OP_FAULT(be_off_by_an_ulp, OP_SCALE, op->attributes.factor *= 1 + 0x1p-23F)
OP_FAULT(keep_the_mean, OP_NORM, op->attributes.norm = NORM_RMS)

static void detune_one_frequency(struct program *program)
{
    if (program->n_ropes > 0)
        program->ropes[0].frequencies[3] *= 1.05F;
}

static void skip_qk_norm(struct program *program)
{
    for (struct op *op = program->ops; op < program->ops + program->n_ops; op++)
        if (op->kind == OP_NORM && program->ops[op->in].kind == OP_MATMUL)
            *op = (struct op){OP_SCALE, op->in, .attributes.factor = 1, .width = op->width};
}

static enum format misread_format = FORMAT_Q5_K;

static void misread_rows(struct program *program)
{
    static struct tensor copies[64];
    for (int i = 0; i < program->n_ops; i++) {
        struct op *op = &program->ops[i];
        if (op->kind == OP_MATMUL && op->weight->format == misread_format) {
            copies[i] = *op->weight;
            copies[i].interleaved = 4;
            op->weight = &copies[i];
        }
    }
}

static void shorten_the_window(struct program *program)
{
    static struct layer_shape copies[8];
    program->layers = memcpy(copies, program->layers, program->n_layers * sizeof *copies);
    for (int i = 0; i < program->n_layers; i++)
        copies[i].window -= copies[i].window > 0;
}

static void forget_sinks(struct program *program)
{
    for (int i = 0; i < program->n_ops; i++)
        if (program->ops[i].kind == OP_ATTENTION)
            program->ops[i].weight = NULL;
}

static void lose_a_far_page(struct batch *batch)
{
    static int32_t block_table[64];
    struct batch_seq *seq = batch->seqs;
    if (seq->n_rows == 1 && seq->position > 256) {
        seq->block_tables[0] = memcpy(block_table, seq->block_tables[0],
                                      (seq->position / PAGE_TOKENS + 1) * sizeof *block_table);
        block_table[15] = block_table[14];
    }
}

static void forget_the_state(struct batch *batch)
{
    batch->seqs[0].state_in = NULL;
}

static void replay_too_few(struct batch *batch)
{
    for (int i = 0; i < batch->n_seqs; i++)
        batch->seqs[i].n_replay -= batch->seqs[i].n_replay > 0;
}

#define SAMPLING_FAULT(name, statement)                                                           \
    static void name(struct batch *batch)                                                         \
    {                                                                                             \
        for (struct batch_output *o = batch->outputs; o < batch->outputs + batch->n_outputs; o++) \
            (statement);                                                                          \
    }
SAMPLING_FAULT(keep_one_more, o->sampling.top_k += o->sampling.top_k > 0)
SAMPLING_FAULT(ignore_top_p, o->sampling.top_p = 1)
SAMPLING_FAULT(ignore_min_p, o->sampling.min_p = 0)
SAMPLING_FAULT(ignore_repeats, o->sampling.repeat_penalty = 1)
SAMPLING_FAULT(count_the_prompt, o->n_prompt = 0)
SAMPLING_FAULT(ignore_frequency, o->sampling.frequency_penalty = 0)
SAMPLING_FAULT(ignore_score, o->score = NULL)
SAMPLING_FAULT(misread_the_seed, o->sampling.seed &= UINT32_MAX)

static const struct fault faults[] = {
    {"embed, norm, output", "bf16", .in_program = forget_epsilon},
    {"gate", "bf16", .in_program = gate_with_up},
    {"gate", "q8_0", gate_with_up, .only_quantised = true},
    {"prefill, heads of 64", "bf16", .in_program = store_keys_as_values},
    {"decode, heads of 64", "bf16", .in_batch = lose_a_far_page},
    {"stored output matrix", "q5_k", .in_program = misread_rows},
    {"rope", "bf16", .in_program = detune_one_frequency},
    {"qk norm", "bf16", .in_program = skip_qk_norm},
    {"biases", "bf16", .in_program = skip_biases},
    {"other operations", "bf16", .in_program = skip_position_scale},
    {"other operations", "bf16", .in_program = skip_scale},
    {"other operations", "bf16", .in_program = skip_softcap},
    {"other operations", "bf16", .in_program = view_other_columns},
    {"other operations", "bf16", .in_program = keep_the_mean},
    {"sliding window", "f16", .in_program = shorten_the_window},
    {"sinks", "f16", .in_program = forget_sinks},
    {"recurrence", "f16", .in_batch = forget_the_state},
    {"recurrence", "f16", .in_batch = replay_too_few},
    {"experts", "bf16", .in_program = weigh_experts_otherwise},
    {"experts with biases", "bf16", .in_program = skip_the_clamp},
    {"scoring", "f16", .in_batch = ignore_score},
    {"page transfers", "f16", .drops_copies = true},
    {"page transfers", "f16", .drops_writes = true},
    {"fp8, heads of 64", "f16", .ignored_type = KV_FP8},
    {"nvfp4, heads of 64", "f16", .ignored_type = KV_NVFP4},
    {"temperature", "f16", .in_batch = misread_the_seed},
    {"top_k", "f16", .in_batch = keep_one_more},
    {"top_p", "f16", .in_batch = ignore_top_p},
    {"min_p", "f16", .in_batch = ignore_min_p},
    {"repeat penalty", "f16", .in_batch = ignore_repeats},
    {"presence penalty", "f16", .in_batch = count_the_prompt},
    {"frequency penalty", "f16", .in_batch = ignore_frequency},
    {"model", "bf16", .in_program = attend_to_layer_0},
    {"gated mlp, cpu's bits", "q8_0", .in_program = be_off_by_an_ulp},
};

/* Under ASan each fault takes seconds, and the run without faults covers the same memory. */
#ifdef __SANITIZE_ADDRESS__
enum { N_FAULTS = 2 };
#else
enum { N_FAULTS = ARRAY_SIZE(faults) };
#endif

/* The last fault needs a processor on which the self-test compares bits. */
static const struct fault *faults_end(void)
{
    return faults + MIN(N_FAULTS, (int)ARRAY_SIZE(faults) - !same_bits_applies(&faulty_class));
}

static const struct fault none;
static const struct backend_config config = {.n_threads = 1};

static int run_faulty(bool quick, int first, int last, struct buf *table, struct error *error)
{
    n_opens = 0;
    first_open = first;
    last_open = last;
    struct backend_config chosen = config;
    chosen.kv_type = planted->ignored_type;
    return selftest_run(&faulty_class, &chosen, quick, table, error);
}

/* The number of the fault's row, from 1. */
static int row_of(const struct buf *table, const struct fault *fault)
{
    CLEANUP(freep) char *start = xasprintf("\n%-22s %s", fault->name, fault->format);
    const char *found = strstr(buf_string(table), start);
    assert_non_null(found);
    int row = 0;
    for (const char *c = buf_string(table); c <= found; c++)
        row += *c == '\n';
    return row;
}

static bool row_is_ok(const struct buf *table, int row)
{
    const char *end = strchr(table->data, '\n');
    while (row-- > 0)
        end = strchr(end + 1, '\n');
    return memcmp(end - 3, " ok", 3) == 0;
}

static void cpu_passes_and_faults_fail_in_their_own_rows(void **state)
{
    CLEANUP(buf_free) struct buf clean = {0};
    struct error error;
    planted = &none;
    if (run_faulty(false, 1, INT_MAX, &clean, &error) < 0)
        fail_msg("%s", error.message);

    for (planted = faults; planted < faults_end(); planted++) {
        CLEANUP(buf_free) struct buf table = {0};
        int row = row_of(&clean, planted);
        assert_true(run_faulty(false, row - 1, row, &table, &error) < 0);
        if (row_is_ok(&table, row) || (row > 1 && !row_is_ok(&table, row - 1)))
            fail_msg("the fault of %s gave:\n%s", planted->name, table.data);
    }
}

static void the_quick_form_passes_cpu_in_fifteen_opens(void **state)
{
    struct error error;
    planted = &none;
    assert_int_equal(run_faulty(true, 1, 15, NULL, &error), 0);
}

static void the_quick_form_finds_every_fault(void **state)
{
    for (planted = faults; planted < faults_end(); planted++) {
        struct error error;
        if (run_faulty(true, 1, INT_MAX, NULL, &error) != -EDOM)
            fail_msg("it missed the fault of %s", planted->name);
    }
}

static void one_quick_case_finds_a_fault_in_any_format(void **state)
{
    static const struct fault fault = {.in_program = misread_rows};
    planted = &fault;
    for (int format = FORMAT_Q8_0; format < N_FORMATS; format++) {
        CLEANUP(buf_free) struct buf table = {0};
        struct error error;
        misread_format = format;
        int row = 3 + (format - FORMAT_Q8_0) / TEST_MODEL_MIXED_FORMATS;
        run_faulty(true, row, row, &table, &error);
        assert_non_null(strstr(buf_string(&table), " inf "));
    }
}

static void a_fault_in_some_batches_breaks_invariance(void **state)
{
    static const struct fault fault = {.in_batch = lose_a_far_page};
    planted = &fault;
    n_opens = 0;
    first_open = last_open = 1;
    CLEANUP(test_model_destroy) struct test_model model;
    test_model_init(
        &model,
        (struct test_model_shape){TEST_MODEL_ATTENTION, 1, 44, 64, {1, 1, 64, 0}, .mlp_width = 0},
        FORMAT_F16);
    struct error error;
    float fraction;
    assert_int_equal(invariance_run(&model.program, &faulty_class, &config, &fraction, &error), 0);
    assert_true(fraction > 0 && fraction < 0.02F); /* Few rows are lone decodes. */
}

static void the_error_names_the_first_bad_case(void **state)
{
    CLEANUP(buf_free) struct buf table = {0};
    struct error error;
    planted = &faults[1];
    assert_int_equal(run_faulty(false, 1, 5, &table, &error), -EDOM);
    assert_non_null(strstr(error.message, "failed its self-test at \"gate\" in bf16"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cpu_passes_and_faults_fail_in_their_own_rows),
        cmocka_unit_test(the_quick_form_passes_cpu_in_fifteen_opens),
        cmocka_unit_test(the_quick_form_finds_every_fault),
        cmocka_unit_test(one_quick_case_finds_a_fault_in_any_format),
        cmocka_unit_test(a_fault_in_some_batches_breaks_invariance),
        cmocka_unit_test(the_error_names_the_first_bad_case),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
