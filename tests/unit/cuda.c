/* The CUDA back end under the SIMT emulator: against ref, against itself, and by its own rules. */
#include "common/base/alloc.h"
#include "kernels/cuda/logit_edits.h"
#include "kernels/cuda/upload.h"
#include "kernels/ref/sample.h"
#include "libkv/selftest/same_bits.h"
#include "libkv/selftest/test_model.h"
#include "tests/cuda/direct.h"
#include "tests/simt/simt.h"
#include "tests/support/random_model.h"
#include "tests/support/sampling.h"

static void shorten(struct random_model *model, int length)
{
    for (int s = 0; s < N_SEQS; s++)
        model->lengths[s] = MIN(model->lengths[s], length);
}

static void assert_close(const struct random_model *model, results got, results expected,
                         float tolerance)
{
    int n = 0, n_ties = 0;
    for (int s = 0; s < N_SEQS; s++) {
        for (int i = 0; i < model->lengths[s]; i++, n++) {
            assert_in_range(got[s][i].token, 0, N_VOCAB - 3);
            if (!(fabsf(got[s][i].logprob - expected[s][i].logprob) < tolerance))
                fail_msg("at %d: %g, not %g", i, got[s][i].logprob, expected[s][i].logprob);
            n_ties += got[s][i].token != expected[s][i].token;
        }
    }
    assert_in_range(n_ties, 0, 1 + n / 10);
}

static void assert_agrees(struct random_model *model, enum weights weights, int chunk,
                          float tolerance)
{
    static results expected, got;
    random_model_run(model, &backend_ref, NULL, weights, 1, N_ROWS_MAX, expected);
    random_model_run(model, &backend_cuda, NULL, weights, 1, chunk, got);
    assert_close(model, got, expected, tolerance);
}

/*
 * f16 rounds the matmuls' inputs least, so it holds all the other kernels to the tightest bound.
 * Seed 0 cannot meet it: rounding those inputs in ref alone moves that model's logprobs by more.
 */
#define F16_TOLERANCE 3e-3F

static void prefill_agrees_with_ref(void **state)
{
    for (int seed = 1; seed <= 6; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_model_init(&model, seed, FORMAT_F16);
        shorten(&model, seed == 5 ? 150 : 70);
        assert_agrees(&model, WEIGHTS_NATIVE, N_ROWS_MAX, F16_TOLERANCE);
    }
}

static void decode_agrees_with_ref(void **state)
{
    for (int seed = 4; seed < 6; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_model_init(&model, seed, FORMAT_F16);
        shorten(&model, seed == 5 ? 70 : 20);
        assert_agrees(&model, WEIGHTS_NATIVE, 1, F16_TOLERANCE);
    }
}

static void a_group_of_more_queries_than_a_tile(void **state)
{
    CLEANUP(random_model_destroy) struct random_model model;
    random_model_init(&model, SEED_WIDE_GROUP, FORMAT_F16);
    shorten(&model, 6);
    assert_agrees(&model, WEIGHTS_NATIVE, 2, F16_TOLERANCE);
}

/* With three tiles of keys, so that shared memory is used again. */
static void every_kernel_once(void **state)
{
    CLEANUP(random_model_destroy) struct random_model model;
    random_model_init(&model, 7, FORMAT_BF16);
    model.lengths[0] = 135;
    model.lengths[1] = 1;
    model.lengths[2] = 0;
    assert_agrees(&model, WEIGHTS_Q8_0, N_ROWS_MAX, 6e-2F);
}

static void other_formats_agree_with_ref(void **state)
{
    static const int chunks[] = {1, 3, N_ROWS_MAX};
    for (int seed = 0; seed < 6; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_model_init(&model, seed, ANY_FORMAT);
        shorten(&model, seed % 3 == 2 ? 40 : 8);
        assert_agrees(&model, seed >= 3 ? WEIGHTS_Q8_0 : WEIGHTS_NATIVE, chunks[seed % 3],
                      seed >= 3 ? 6e-2F : 3e-2F);
    }
}

/* Converts a tensor to f32. */
static void dequantise(struct tensor *tensor)
{
    float *values = xcalloc((size_t)tensor->n_rows * tensor->n_columns, sizeof *values);
    for (int row = 0; row < tensor->n_rows; row++)
        tensor_read_row(tensor, row, values + row * tensor->n_columns);
    free((void *)tensor->data);
    *tensor =
        (struct tensor){values, FORMAT_F32, tensor->n_rows, tensor->n_columns, .mapped = false};
}

/*
 * Odd seeds have floats among the quantised matrices, and a tied embedding. Their bound is wider,
 * since the GPU rounds a float matmul's input to bf16, which changes codes in later 8-bit inputs.
 */
static void mixed_and_interleaved_matrices_agree_with_ref(void **state)
{
    static const int chunks[] = {1, 8, N_ROWS_MAX};
    static results expected, got;
    for (int seed = 1; seed <= 6; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_model_init(&model, seed, ANY_QUANTISED);
        shorten(&model, seed % 3 == 2 ? 40 : 8);
        struct program *program = &model.program;
        for (int i = 0, n = 0; i < program->n_ops; i++) {
            const struct op *op = &program->ops[i];
            if (op->kind != OP_MATMUL)
                continue;
            struct tensor *matrix = (struct tensor *)op->weight;
            if (seed % 2 && n++ % 4 == 0)
                dequantise(matrix);
            if (matrix->n_rows % program->ropes[0].dim == 0)
                matrix->interleaved = program->ropes[0].dim;
        }
        if (seed % 2)
            program->ops[0].weight = program->ops[program->n_ops - 2].weight;

        random_model_run(&model, &backend_cuda, NULL, WEIGHTS_NATIVE, 1, chunks[seed % 3], got);
        random_model_run(&model, &backend_ref, NULL, WEIGHTS_NATIVE, 1, N_ROWS_MAX, expected);
        assert_close(&model, got, expected, seed % 2 ? 6e-2F : 3e-2F);
    }
}

static void quantised_weights_take_about_their_size_in_the_file(void **state)
{
    for (int format = FORMAT_Q8_0; format < N_FORMATS; format++) {
        CLEANUP(test_model_destroy) struct test_model test_model;
        test_model_init(&test_model,
                        (struct test_model_shape){0, 1, 256, 256, {4, 1, 64, 0}, .mlp_width = 256},
                        format);
        size_t size = 0;
        for (const struct tensor *t = test_model.tensors;
             t < test_model.tensors + test_model.n_tensors; t++)
            size += t->n_rows * tensor_row_bytes(t);
        struct backend_config config = {.max_tokens = 1, .max_seqs = 1, .max_outputs = 1};
        assert_in_range(backend_cuda.measure(&test_model.program, &config).weight_bytes, size,
                        size + size / (format_is_nibble(format) ? 10 : 25));
    }
}

static void the_order_of_warps_changes_no_bit(void **state)
{
    static results first, other;
    for (int order = 0; order < 3; order++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_model_init(&model, 5, FORMAT_BF16);
        shorten(&model, 70);
        struct simt_settings settings = simt_get_settings();
        settings.order = (enum simt_order)order;
        simt_set_settings(settings);
        random_model_run(&model, &backend_cuda, NULL, WEIGHTS_NATIVE, 1, 12, order ? other : first);
        if (order)
            assert_memory_equal(first, other, sizeof first);
    }
}

static void a_later_nan_reaches_no_earlier_row(void **state)
{
    static results got;
    CLEANUP(random_model_destroy) struct random_model model;
    random_model_init(&model, 1, FORMAT_BF16);
    shorten(&model, 30);
    model.tokens[0][20] = N_VOCAB - 1;
    random_model_run(&model, &backend_cuda, NULL, WEIGHTS_NATIVE, 1, N_ROWS_MAX, got);
    for (int s = 0; s < N_SEQS; s++)
        for (int i = 0; i < model.lengths[s]; i++)
            assert_int_equal(got[s][i].token == TOKEN_NOT_FINITE, s == 0 && i >= 20);
}

static void a_decode_step_is_one_upload_one_graph_and_one_wait(void **state)
{
    static results got;
    CLEANUP(random_model_destroy) struct random_model model;
    random_model_init(&model, 0, FORMAT_BF16);
    shorten(&model, 5);
    struct backend *backend = random_model_open(&model, &backend_cuda, NULL, WEIGHTS_NATIVE, 1);
    struct simt_counters before = simt_get_counters();
    random_model_run_chunks(&model, backend, 1, got);
    struct simt_counters after = simt_get_counters();
    assert_int_equal(after.n_uploads - before.n_uploads, 5);
    assert_int_equal(after.n_pageable_uploads, before.n_pageable_uploads);
    assert_int_equal(after.n_graph_launches - before.n_graph_launches, 5);
    assert_int_equal(after.n_synchronisations - before.n_synchronisations, 5);
    assert_int_equal(after.n_allocations, before.n_allocations);
    backend_close(backend);
    assert_int_equal(simt_get_counters().n_live_allocations, 0);
}

static void run_once(const struct backend_class *class, const struct program *program,
                     const struct backend_config *config, const struct batch *batch,
                     struct sampled_token *sampled, struct simt_counters *step)
{
    CLEANUP(backend_closep) struct backend *backend = NULL;
    struct error error;
    assert_int_equal(class->open(program, config, &backend, &error), 0);
    struct simt_counters before = simt_get_counters();
    class->submit(backend, batch);
    assert_int_equal(class->collect(backend, sampled, &error), 0);
    *step = simt_get_counters();
    step->n_graph_launches -= before.n_graph_launches;
    step->n_launches -= before.n_launches;
    step->n_gemms -= before.n_gemms;
    step->n_pageable_uploads -= before.n_pageable_uploads;
}

/* Each history leaves one token of its own unpenalised, so the whole of it must have arrived. */
static void long_histories_arrive_without_being_pinned(void **state)
{
    enum { N_TOKENS = 30000, N_OUTPUTS = 50 };
    static int32_t history[2 * N_TOKENS];
    CLEANUP(test_model_destroy) struct test_model test_model;
    test_model_init(&test_model,
                    (struct test_model_shape){0, 1, N_TOKENS, 32, .attention = {1, 1, 64, 0}},
                    FORMAT_F16);
    int n = test_model.program.vocab_size;
    for (int i = 0; i < 2 * n; i++)
        history[i] = i % n;
    struct batch_output outputs[N_OUTPUTS];
    struct token_counts counts[N_OUTPUTS] = {0};
    for (int i = 0; i < N_OUTPUTS; i++) {
        outputs[i] = (struct batch_output){0,
                                           {.repeat_penalty = 1, .presence_penalty = 100},
                                           history + i + 1,
                                           .n_history = n - 1,
                                           .counts = &counts[i]};
        token_counts_update(&counts[i], &outputs[i], n - 1, n);
    }
    struct backend_config config = {.max_tokens = 1,
                                    .max_seqs = 1,
                                    .max_outputs = N_OUTPUTS,
                                    .context = N_TOKENS,
                                    .n_pages = 1};
    struct batch batch = {
        history, &(struct batch_seq){0, 1, 0, .block_tables = {history}}, outputs, 1, 1, N_OUTPUTS};
    struct sampled_token sampled[N_OUTPUTS];
    struct simt_counters step;
    run_once(&backend_cuda, &test_model.program, &config, &batch, sampled, &step);
    for (int i = 0; i < N_OUTPUTS; i++) {
        assert_int_equal(sampled[i].token, i);
        token_counts_destroy(&counts[i]);
    }
    assert_int_equal(step.n_pageable_uploads, 1);
    assert_in_range(step.pinned_bytes, 1, 5 << 20);
}

static void ignore_profile(const char *kernel, uint64_t n_calls, double ms)
{
}

/* A profile turns the graphs off, so that each launch is counted. */
static void a_quantised_step_makes_as_many_launches_at_any_size(void **state)
{
    enum { RUN = PAGE_TOKENS, N_MAX = 2048 };
    static const int sizes[] = {1, 64, N_MAX};
    static int32_t numbers[N_MAX / RUN], tokens[N_MAX];
    struct batch_seq seqs[N_MAX / RUN];
    CLEANUP(test_model_destroy) struct test_model test_model;
    unsigned parts = TEST_MODEL_ATTENTION | TEST_MODEL_ROPE | TEST_MODEL_MLP;
    test_model_init(&test_model,
                    (struct test_model_shape){parts, 1, 50, 32, {1, 1, 16, 0}, .mlp_width = 32},
                    FORMAT_Q4_0);
    struct backend_config config = {.max_tokens = N_MAX,
                                    .max_seqs = N_MAX / RUN,
                                    .max_outputs = 1,
                                    .context = RUN,
                                    .n_pages = N_MAX / RUN,
                                    .profile = ignore_profile};
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        int n = sizes[i], n_seqs = DIV_UP(n, RUN);
        for (int s = 0; s < n_seqs; s++) {
            numbers[s] = s;
            seqs[s] = (struct batch_seq){s * RUN, MIN(n, RUN), 0, .block_tables = {&numbers[s]}};
        }
        struct batch batch = {
            tokens, seqs,   &(struct batch_output){.row = n - 1, .sampling = SAMPLING_NEUTRAL},
            n,      n_seqs, 1};
        struct sampled_token sampled;
        struct simt_counters step;
        run_once(&backend_cuda, &test_model.program, &config, &batch, &sampled, &step);
        assert_int_equal(step.n_gemms + step.n_graph_launches, 0);
        /* The last layer has 9, 7 are outside it, and attention may need a merge. */
        assert_in_range(step.n_launches, 16, 17);
    }
}

/* Each format in a lone matmul, and in a gated MLP. Between them, those have every activation. */
static void matmuls_and_gated_mlps_have_the_cpus_bits(void **state)
{
    if (!same_bits_applies(&backend_cuda))
        skip();
    for (int i = 2 * FORMAT_Q8_0; i < 2 * N_FORMATS; i++) {
        struct same_bits test = {i / 2, i % 2 ? 72 : 300, i % 2 ? 300 : 0, i / 2 % N_ACTIVATIONS,
                                 .batches = (int[]){1, 19, 0}};
        float fraction;
        struct error error;
        assert_int_equal(
            same_bits_run(&test, &backend_cuda, &(struct backend_config){0}, &fraction, &error), 0);
        if (fraction > 0)
            fail_msg("%s, MLP of %d: %g differ", format_name(test.format), test.mlp_width,
                     fraction);
    }
}

static void short_runs_with_an_output_for_each_row_are_one_graph(void **state)
{
    enum { RUN = 11, N = 3 * RUN };
    CLEANUP(test_model_destroy) struct test_model test_model;
    unsigned parts = TEST_MODEL_ATTENTION | TEST_MODEL_ROPE;
    test_model_init(&test_model,
                    (struct test_model_shape){parts, 1, 50, 64, {2, 1, 64, 0}, .mlp_width = 32},
                    FORMAT_Q5_0);
    int32_t tokens[N];
    struct batch_output outputs[N];
    for (int i = 0; i < N; i++) {
        tokens[i] = i;
        outputs[i] = (struct batch_output){i, .score = &tokens[i]};
    }
    struct backend_config config = {
        .max_tokens = N + 1, .max_seqs = N + 1, .max_outputs = N + 1, .context = RUN, .n_pages = 3};
    struct batch_seq seqs[] = {{0, RUN, 0, .block_tables = {tokens}},
                               {RUN, RUN, 0, .block_tables = {tokens + 1}},
                               {2 * RUN, RUN, 0, .block_tables = {tokens + 2}}};
    struct batch batch = {tokens, seqs, outputs, N, ARRAY_SIZE(seqs), N};
    struct sampled_token expected[N], got[N];
    struct simt_counters step;
    run_once(&backend_ref, &test_model.program, &config, &batch, expected, &step);
    run_once(&backend_cuda, &test_model.program, &config, &batch, got, &step);
    assert_int_equal(step.n_graph_launches, 1);
    for (int i = 0; i < N; i++)
        assert_true(fabsf(got[i].logprob - expected[i].logprob) < 6e-2F);
}

static void a_mask_made_after_submit_is_copied_beside_the_graph(void **state)
{
    CLEANUP(test_model_destroy) struct test_model test_model;
    test_model_init(&test_model,
                    (struct test_model_shape){0, 1, 50, 32, .attention = {1, 1, 64, 0}},
                    FORMAT_F16);
    struct backend_config config = {
        .max_tokens = 1, .max_seqs = 1, .max_outputs = 1, .context = 1, .n_pages = 1};
    CLEANUP(backend_closep) struct backend *backend = NULL;
    struct error error;
    assert_int_equal(backend_cuda.open(&test_model.program, &config, &backend, &error), 0);
    for (int32_t token = 0, zero = 0; token < 3; token++) {
        uint32_t mask[2] = {0};
        struct batch_output output = {0, SAMPLING_NEUTRAL, .mask = mask};
        struct batch batch = {
            &zero, &(struct batch_seq){0, 1, 0, .block_tables = {&zero}}, &output, 1, 1, 1};
        struct sampled_token sampled;
        struct simt_counters before = simt_get_counters();
        backend_cuda.submit(backend, &batch);
        assert_int_equal(simt_get_counters().n_graph_launches - before.n_graph_launches, 1);
        bits_add(mask, token);
        assert_int_equal(backend_cuda.collect(backend, &sampled, &error), 0);
        assert_int_equal(sampled.token, token);
        struct simt_counters after = simt_get_counters();
        assert_int_equal(after.n_overlapped_uploads - before.n_overlapped_uploads, 1);
        assert_int_equal(after.n_synchronisations - before.n_synchronisations, 1);
    }
}

static void sample_some(int n_logits, int n_outputs, cudaStream_t stream)
{
    int vocab_size = n_logits - 6, n_different = 0;
    uint64_t random = n_logits;
    CLEANUP(freep) float *logits = xcalloc((size_t)n_outputs * n_logits, sizeof *logits);
    CLEANUP(freep) struct batch_output *outputs = xcalloc(n_outputs, sizeof *outputs);
    CLEANUP(freep) struct sampled_token *sampled = xcalloc(n_outputs, sizeof *sampled);
    CLEANUP(freep) struct ref_candidate *scratch = xcalloc(vocab_size, sizeof *scratch);
    CLEANUP(freep) uint32_t *masks = xcalloc(n_outputs, bits_n_words(vocab_size) * sizeof *masks);
    CLEANUP(freep) struct token_counts *counts = xcalloc(n_outputs, sizeof *counts);
    int32_t history[300];
    for (size_t i = 0; i < ARRAY_SIZE(history); i++)
        history[i] = (int32_t)random_below(&random, n_logits);
    for (int row = 0; row < n_outputs; row++) {
        outputs[row] =
            (struct batch_output){row, random_sampling(&random), history, 300, .n_prompt = 100};
        outputs[row].mask =
            random_mask(&random, masks + row * bits_n_words(vocab_size), vocab_size);
        random_counts(&random, &outputs[row], &counts[row], vocab_size);
        outputs[row].score = row % 10 == 0 ? &history[row] : NULL;
        outputs[row].sampling.logprobs = row % 20 != 10;
        random_logits(&random, logits + row * n_logits, n_logits);
    }
    logits[7] = NAN;

    struct backend_config config = {.max_outputs = n_outputs, .context = 300};
    size_t size = upload_capacity(&config, &(struct cache_layout){0}) * sizeof(int32_t);
    CLEANUP(freep) int32_t *words = xcalloc(size, 1);
    struct upload upload = {words, on_device(words, size, stream),
                            .attention = {.group = 1, .n_kv_heads = 1, .padded_dim = 64}};
    struct batch batch = {
        .seqs = &(struct batch_seq){0}, .outputs = outputs, .n_outputs = n_outputs};
    struct step_input in = upload_write(&upload, &batch, 0);
    CLEANUP(logit_edits_destroy) struct logit_edits edits;
    logit_edits_init(&edits, &config, vocab_size);
    size_t n_words = logit_edits_write(&edits, &batch);
    int32_t *device_edits = on_device(edits.words, n_words * sizeof *edits.words, stream);
    assert_int_equal(cudaMemcpyAsync(upload.device, words, size, cudaMemcpyHostToDevice, stream),
                     cudaSuccess);
    size = (size_t)n_outputs * n_logits * sizeof *logits;
    struct sample_args args = {{on_device(logits, size, stream), NULL, n_logits},
                               on_device(logits, size, stream),
                               n_logits,
                               vocab_size,
                               on_device(sampled, n_outputs * sizeof *sampled, stream)};
    assert_int_equal(kernel_sample(&args, &in, device_edits, stream), cudaSuccess);
    from_device(sampled, args.sampled, n_outputs * sizeof *sampled, stream);
    assert_false(cudaFree(args.logits.data) || cudaFree(args.scores) || cudaFree(upload.device) ||
                 cudaFree(device_edits));

    for (int row = 0; row < n_outputs; row++) {
        struct sampled_token expected =
            ref_sample(&outputs[row], logits + row * n_logits, n_logits, vocab_size, scratch);
        token_counts_destroy(&counts[row]);
        assert_true(!outputs[row].score || sampled[row].token == expected.token);
        assert_chose_fairly(&outputs[row], &sampled[row], &expected);
        n_different += sampled[row].token != expected.token;
        if (sampled[row].token == expected.token)
            assert_true(fabsf(sampled[row].logprob - expected.logprob) < 1e-4F);
    }
    assert_int_equal(sampled[0].token, TOKEN_NOT_FINITE);
    assert_in_range(n_different, 0, n_outputs / 200); /* where a sum lands on a boundary */
}

static void the_sampler_agrees_with_ref(void **state)
{
    sample_some(1003, UNDER_TSAN ? 40 : 300, *state);
    sample_some(5001, UNDER_TSAN ? 4 : 20, *state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prefill_agrees_with_ref),
        cmocka_unit_test(decode_agrees_with_ref),
        cmocka_unit_test(a_group_of_more_queries_than_a_tile),
        cmocka_unit_test(every_kernel_once),
        cmocka_unit_test(other_formats_agree_with_ref),
        cmocka_unit_test(mixed_and_interleaved_matrices_agree_with_ref),
        cmocka_unit_test(quantised_weights_take_about_their_size_in_the_file),
        cmocka_unit_test(the_order_of_warps_changes_no_bit),
        cmocka_unit_test(a_later_nan_reaches_no_earlier_row),
        cmocka_unit_test(a_decode_step_is_one_upload_one_graph_and_one_wait),
        cmocka_unit_test(long_histories_arrive_without_being_pinned),
        cmocka_unit_test(a_quantised_step_makes_as_many_launches_at_any_size),
        cmocka_unit_test(matmuls_and_gated_mlps_have_the_cpus_bits),
        cmocka_unit_test(short_runs_with_an_output_for_each_row_are_one_graph),
        cmocka_unit_test(a_mask_made_after_submit_is_copied_beside_the_graph),
        cmocka_unit_test(the_sampler_agrees_with_ref),
    };
    const struct CMUnitTest few[] = {cmocka_unit_test(every_kernel_once),
                                     cmocka_unit_test(the_sampler_agrees_with_ref)};
    if (UNDER_TSAN)
        return cmocka_run_group_tests(few, make_stream, destroy_stream);
    return cmocka_run_group_tests(tests, make_stream, destroy_stream);
}
