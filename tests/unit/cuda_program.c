/* Random programs on the CUDA back end under the SIMT emulator, fused and unfused, against ref. */
#include "kernels/cuda/plan.h"
#include "tests/cuda/direct.h"
#include "tests/support/random_program.h"

enum { N_PROGRAMS_MAX = 150, N_PROGRAMS = UNDER_TSAN ? 2 : N_PROGRAMS_MAX };

/* Chunks of 2 are replayed as graphs with our GEMV; longer ones go to cuBLAS and prefill. */
static void assert_agrees(struct random_model *model, int seed, enum weights weights,
                          float tolerance)
{
    static results expected, got;
    random_model_run(model, &backend_ref, NULL, weights, 1, N_ROWS_MAX, expected);
    for (int unfused = 0; unfused < 2; unfused++) {
        model->unfused = unfused;
        model->lengths[0] = seed % 4 ? model->lengths[0] : 5;
        random_model_run(model, &backend_cuda, NULL, weights, 1, seed % 4 ? N_ROWS_MAX : 2, got);
        float distance = results_distance(model, got, expected);
        if (distance > tolerance)
            fail_msg("seed %d differs by %g, %s", seed, distance, unfused ? "unfused" : "fused");
    }
}

/* The GPU rounds the input of each matmul to f16, which ref does not. */
static void random_f16_programs_agree_with_ref(void **state)
{
    for (int seed = 0; seed < N_PROGRAMS; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_program_init(&model, seed, FORMAT_F16);
        assert_agrees(&model, seed, WEIGHTS_NATIVE, 1e-2F);
    }
}

/* The GPU rounds those inputs to bf16, and ref to 8 bits. */
static void random_quantised_programs_agree_with_ref(void **state)
{
    for (int seed = 0; seed < N_PROGRAMS / 5; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_program_init(&model, N_PROGRAMS + seed, seed % 3 ? ANY_FORMAT : ANY_QUANTISED);
        model.kv_type = seed % 2 ? KV_Q8 : KV_F16;
        assert_agrees(&model, seed, seed % 3, 0.1F);
    }
}

/* Whether `value` is a norm, after any RoPE and position scale are taken off it. */
static bool is_normed(const struct op *ops, int value)
{
    while (ops[value].kind == OP_ROPE || ops[value].kind == OP_POSITION_SCALE)
        value = ops[value].in;
    return ops[value].kind == OP_NORM;
}

static bool adds_matmul(const struct op *ops, const struct op *op)
{
    return op->kind == OP_ADD && (ops[op->in].kind == OP_MATMUL || ops[op->in2].kind == OP_MATMUL);
}

/* A planner that assumed Llama's order of operations would miscompute these three. */
static void the_programs_depart_from_llama(void **state)
{
    int n_normed_matmuls = 0, n_double_accumulations = 0, n_lone_key_norms = 0;
    for (int seed = 0; seed < N_PROGRAMS_MAX; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_program_init(&model, seed, FORMAT_F16);
        const struct op *ops = model.program.ops;
        for (const struct op *op = ops + 1; op->kind != OP_SAMPLE; op++) {
            n_normed_matmuls += op->kind == OP_NORM && ops[op->in].kind == OP_MATMUL &&
                                op->attributes.group_size == op->width;
            n_double_accumulations += adds_matmul(ops, op) && (adds_matmul(ops, &ops[op->in]) ||
                                                               adds_matmul(ops, &ops[op->in2]));
            n_lone_key_norms +=
                op->kind == OP_KV_STORE && is_normed(ops, op->in) && !is_normed(ops, op[1].in);
        }
    }
    assert_in_range(n_normed_matmuls, 10, INT_MAX);
    assert_in_range(n_double_accumulations, 10, INT_MAX);
    assert_in_range(n_lone_key_norms, 10, INT_MAX);
}

static int count_launches(const struct program *program, bool unfused)
{
    CLEANUP(cuda_plan_free) struct cuda_plan plan;
    struct error error;
    struct backend_config config = {.unfused = unfused};
    assert_int_equal(cuda_plan_build(&plan, program, &config, (struct regions){0}, &error), 0);
    return plan.n_launches;
}

/* A fusion that stopped firing would cost speed and fail nothing else. */
static void a_llama_layer_is_nine_launches(void **state)
{
    /* RoPE table, embed, two selects, norm and matmul. The sampler is not in the list of launches.
     */
    enum { N_OUTSIDE_LAYERS = 6 };
    CLEANUP(random_model_destroy) struct random_model model;
    random_model_init(&model, 1, FORMAT_BF16);
    assert_int_equal(count_launches(&model.program, false), 2 * 9 + N_OUTSIDE_LAYERS);
    assert_true(count_launches(&model.program, true) >= model.program.n_ops);
}

/* Only the first dimension of a grid can count that many blocks. */
static void a_norm_may_have_more_than_65535_groups(void **state)
{
    enum { WIDTH = 65536 };
    static float row[WIDTH];
    for (int i = 0; i < WIDTH; i++)
        row[i] = i % 3 ? 2 : -4;
    float *in = on_device(row, sizeof row, *state), *out = on_device(row, sizeof row, *state);
    struct norm_args args = {
        .in = {in, NULL, WIDTH}, .out.floats = {out, NULL, WIDTH}, .width = WIDTH, .group_size = 1};
    assert_int_equal(kernel_norm(&args, 1, *state), cudaSuccess);
    from_device(row, out, sizeof row, *state);
    assert_int_equal(cudaFree(in), cudaSuccess);
    for (int i = 0; i < WIDTH; i++)
        assert_true(row[i] == (i % 3 ? 1 : -1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_f16_programs_agree_with_ref),
        cmocka_unit_test(random_quantised_programs_agree_with_ref),
        cmocka_unit_test(the_programs_depart_from_llama),
        cmocka_unit_test(a_llama_layer_is_nine_launches),
        cmocka_unit_test(a_norm_may_have_more_than_65535_groups),
    };
    if (UNDER_TSAN)
        cmocka_set_skip_filter("*_65535_*");
    return cmocka_run_group_tests(tests, make_stream, destroy_stream);
}
