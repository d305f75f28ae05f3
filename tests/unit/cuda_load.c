/* What opening the CUDA back end does, under the SIMT emulator: the copies, and the warm-up. */
#include "kernels/backend.h"
#include "libkv/selftest/test_model.h"
#include "tests/cuda/direct.h"

enum { N_ROWS = 70, CONTEXT = 1100 };

static const struct backend_config config = {
    .max_tokens = N_ROWS, .max_seqs = 2, .max_outputs = 2, .context = CONTEXT, .n_pages = 1};

static struct backend *open_model(struct test_model *model, enum format format, int n_layers)
{
    unsigned parts = TEST_MODEL_ATTENTION | TEST_MODEL_ROPE;
    test_model_init(
        model, (struct test_model_shape){parts, n_layers, 50, 64, {1, 1, 64, 0}, .mlp_width = 64},
        format);
    struct backend *backend = NULL;
    struct error error;
    assert_int_equal(backend_cuda.open(&model->program, &config, &backend, &error), 0);
    return backend;
}

static void each_chunk_is_copied_while_the_last_is_packed(void **state)
{
    struct simt_counters before = simt_get_counters();
    CLEANUP(test_model_destroy) struct test_model model;
    CLEANUP(backend_closep) struct backend *backend = open_model(&model, FORMAT_Q8_0, 2);
    assert_non_null(backend);
    struct simt_counters after = simt_get_counters();
    int n_matrices = 0;
    for (int i = 0; i < model.program.n_ops; i++)
        n_matrices += model.program.ops[i].kind == OP_MATMUL;
    assert_true(after.n_overlapped_uploads - before.n_overlapped_uploads >= n_matrices - 1);
    assert_int_equal(after.n_pageable_uploads, before.n_pageable_uploads);
}

/* A prompt's `n` rows at `position`, beside a decode. The samples mean nothing. */
static void run_step(struct backend *backend, int n, int position)
{
    static int32_t zeros[CONTEXT];
    struct batch_seq seqs[] = {{0, n, position, .block_tables = {zeros}},
                               {n, 1, position, .block_tables = {zeros}}};
    struct batch_output outputs[] = {{n - 1, .sampling = SAMPLING_NEUTRAL},
                                     {n, .sampling = SAMPLING_NEUTRAL}};
    struct batch batch = {zeros, seqs, outputs, n + 1, 2, 2};
    struct sampled_token sampled[2];
    struct error error;
    backend_cuda.submit(backend, &batch);
    assert_int_equal(backend_cuda.collect(backend, sampled, &error), 0);
}

static void assert_warm_after_opening(enum format format)
{
    simt_unload_kernels();
    CLEANUP(test_model_destroy) struct test_model model;
    CLEANUP(backend_closep) struct backend *backend = open_model(&model, format, 1);
    int64_t n_loaded = simt_get_counters().n_loaded_kernels;
    assert_true(n_loaded > 5);
    for (int n = 1; n < N_ROWS; n += 1 + n / 4)
        run_step(backend, n, 0);
    run_step(backend, 1, CONTEXT - 1);
    run_step(backend, 20, CONTEXT - 20);
    assert_int_equal(simt_get_counters().n_loaded_kernels, n_loaded);
}

static void no_step_loads_a_kernel(void **state)
{
    assert_warm_after_opening(FORMAT_BF16);
    assert_warm_after_opening(FORMAT_Q4_0);
}

static void a_warm_up_that_cannot_be_captured_is_run(void **state)
{
    struct simt_settings usual = simt_get_settings(), breaking = usual;
    breaking.gemm_breaks_capture = true;
    simt_set_settings(breaking);
    assert_warm_after_opening(FORMAT_BF16);
    simt_set_settings(usual);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_chunk_is_copied_while_the_last_is_packed),
        cmocka_unit_test(no_step_loads_a_kernel),
        cmocka_unit_test(a_warm_up_that_cannot_be_captured_is_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
