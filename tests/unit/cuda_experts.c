/* Routed experts on the CUDA back end, under the SIMT emulator. See cuda_program.c for float ones.
 */
#include "common/base/alloc.h"
#include "kernels/cuda/load.h"
#include "libkv/selftest/same_bits.h"
#include "libkv/selftest/test_model.h"
#include "tests/cuda/direct.h"

static void assert_same_bits(struct same_bits test)
{
    struct error error;
    float fraction;
    if (!same_bits_applies(&backend_cuda))
        skip();
    if (same_bits_run(&test, &backend_cuda, &(struct backend_config){0}, &fraction, &error) < 0)
        fail_msg("%s", error.message);
    if (fraction != 0)
        fail_msg("%s: %.0f%% differ", format_name(test.format), 100 * fraction);
}

/* The batches reach each size of chunk, and give some experts several chunks. */
static void every_form_of_expert_gives_the_cpus_bits(void **state)
{
    for (int extras = UNDER_TSAN; extras < 2; extras++)
        assert_same_bits((struct same_bits){extras ? FORMAT_Q5_0 : FORMAT_Q4_K, 300, 40,
                                            ACTIVATION_GELU_TANH, (int[]){1, 5, 11, 19, 170, 0},
                                            .experts = {5, 2, .has_extras = extras}});
}

static void ten_of_512_experts_give_the_cpus_bits(void **state)
{
    assert_same_bits((struct same_bits){FORMAT_Q8_0, 32, 16, ACTIVATION_SILU, (int[]){1, 7, 0},
                                        .experts = {512, 10, false}});
}

enum { N_EXPERTS = 16, N_ACTIVE = 3, N_ROWS = 4, N_TOKENS = 9 };

static void build(struct test_model *model, int n_experts)
{
    struct test_model_shape shape = {TEST_MODEL_MLP,
                                     1,
                                     N_TOKENS,
                                     64,
                                     {1, 1, 64, 0},
                                     32,
                                     .experts = {n_experts, N_ACTIVE, false}};
    test_model_init(model, shape, FORMAT_Q4_0);
}

static const struct backend_config config = {
    .max_tokens = N_ROWS, .max_seqs = N_ROWS, .max_outputs = N_ROWS, .context = 16, .n_pages = 1};

static void *allocate(size_t size, cudaStream_t stream)
{
    CLEANUP(freep) void *zeros = xcalloc(size, 1);
    return on_device(zeros, size, stream);
}

/* Runs the plan, and returns a bit for each expert read. */
static unsigned find_experts_read(const struct stream *stream, const struct step_input *in,
                                  struct device_matrix matrix)
{
    const struct cuda_plan *plan = stream->plan;
    size_t n_each = matrix.expert_bytes / sizeof(uint4);
    CLEANUP(freep) int *n_reads = xcalloc(N_EXPERTS * n_each, sizeof *n_reads);
    struct error error;
    const char *name;
    simt_count_reads(matrix.data, N_EXPERTS * n_each, n_reads);
    for (const struct launch *it = plan->launches; it < plan->launches + plan->n_launches; it++)
        assert_int_equal(stream_launch(stream, it, in, &name, &error), 0);
    assert_int_equal(cudaStreamSynchronize(stream->cuda), cudaSuccess);
    simt_count_reads(NULL, 0, NULL);

    unsigned experts = 0;
    for (size_t i = 0; i < N_EXPERTS * n_each; i++) {
        assert_int_equal(n_reads[i], n_reads[i / n_each * n_each]);
        assert_in_range(n_reads[i], 0, 1);
        experts |= (unsigned)n_reads[i] << i / n_each;
    }
    return experts;
}

/* The rows that pad the batch to its bucket have other tokens, and so would have other experts. */
static void a_lone_row_reads_only_its_own_experts_and_those_once(void **state)
{
    CLEANUP(test_model_destroy) struct test_model model;
    CLEANUP(cuda_plan_free) struct cuda_plan plan;
    struct error error;
    build(&model, N_EXPERTS);
    assert_int_equal(cuda_plan_build(&plan, &model.program, &config, (struct regions){0}, &error),
                     0);
    struct regions regions = {allocate(plan.weight_bytes, *state),
                              allocate(plan.scratch_bytes, *state), NULL};
    cuda_plan_free(&plan);
    assert_int_equal(cuda_plan_build(&plan, &model.program, &config, regions, &error), 0);
    struct stream stream = {.cuda = *state, .copies = *state, .plan = &plan};
    CLEANUP(loader_destroy) struct loader loader = {.stream = &stream};
    assert_int_equal(kernel_matmul_prepare(), cudaSuccess);
    assert_int_equal(loader_run(&loader, &error), 0);

    /* Attention adds nothing in this model, and is left out. */
    int n_planned = plan.n_launches;
    plan.n_launches = 0;
    for (int i = 0; i < n_planned; i++)
        if (plan.launches[i].kind != LAUNCH_HEADS && plan.launches[i].kind != LAUNCH_ATTENTION)
            plan.launches[plan.n_launches++] = plan.launches[i];

    struct row_info rows[N_ROWS];
    struct output_info outputs[N_ROWS];
    for (int i = 0; i < N_ROWS; i++) {
        rows[i] = (struct row_info){.token = i, .position = i == 0 ? 0 : -1};
        outputs[i] = (struct output_info){.row = i};
    }
    struct step_input in = {.rows = on_device(rows, sizeof rows, *state),
                            .outputs = on_device(outputs, sizeof outputs, *state),
                            .n_rows = N_ROWS,
                            .n_outputs = N_ROWS};
    int n_checked = 0;
    for (const struct placement *it = plan.placements; it < plan.placements + plan.n_placements;
         it++) {
        if (it->experts && !it->is_vector) {
            assert_int_equal(__builtin_popcount(find_experts_read(&stream, &in, it->matrix)),
                             N_ACTIVE);
            n_checked++;
        }
    }
    assert_int_equal(n_checked, N_PROJECTIONS);
    assert_false(cudaFree(regions.weights) || cudaFree(regions.scratch) ||
                 cudaFree((void *)in.rows) || cudaFree((void *)in.outputs));
}

/* What a lone decode asks of the driver. */
static struct simt_counters count_step(int n_experts)
{
    CLEANUP(test_model_destroy) struct test_model model;
    build(&model, n_experts);
    CLEANUP(backend_closep) struct backend *backend = NULL;
    struct error error;
    struct sampled_token sampled;
    assert_int_equal(backend_cuda.open(&model.program, &config, &backend, &error), 0);
    struct batch batch = {(int32_t[]){1},
                          &(struct batch_seq){0, 1, 0, .block_tables = {(int32_t[]){0}}},
                          &(struct batch_output){.sampling = SAMPLING_NEUTRAL},
                          1,
                          1,
                          1};
    struct simt_counters before = simt_get_counters();
    backend_cuda.submit(backend, &batch);
    assert_int_equal(backend_cuda.collect(backend, &sampled, &error), 0);
    struct simt_counters after = simt_get_counters();
    return (struct simt_counters){.n_launches = after.n_launches - before.n_launches,
                                  .n_graph_launches =
                                      after.n_graph_launches - before.n_graph_launches,
                                  .n_downloads = after.n_downloads - before.n_downloads};
}

static int count_launches(int n_experts)
{
    CLEANUP(test_model_destroy) struct test_model model;
    CLEANUP(cuda_plan_free) struct cuda_plan plan;
    struct error error;
    build(&model, n_experts);
    assert_int_equal(cuda_plan_build(&plan, &model.program, &config, (struct regions){0}, &error),
                     0);
    return plan.n_launches;
}

static void decode_is_one_graph_whatever_the_number_of_experts(void **state)
{
    struct simt_counters step = count_step(N_EXPERTS);
    /* The sampling kernel follows the graph. */
    assert_true(step.n_graph_launches == 1 && step.n_launches == 1 && step.n_downloads == 1);
    assert_int_equal(count_launches(N_ACTIVE), count_launches(512));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_of_expert_gives_the_cpus_bits),
        cmocka_unit_test(ten_of_512_experts_give_the_cpus_bits),
        cmocka_unit_test(a_lone_row_reads_only_its_own_experts_and_those_once),
        cmocka_unit_test(decode_is_one_graph_whatever_the_number_of_experts),
    };
    if (UNDER_TSAN)
        cmocka_set_skip_filter("ten_of_*");
    return cmocka_run_group_tests(tests, make_stream, destroy_stream);
}
