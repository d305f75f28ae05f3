/* Routing, the ways in which experts are stored, and the CPU's waves. See program.c for the rest.
 */
#include <errno.h>
#include <sys/mman.h>

#include "common/base/alloc.h"
#include "kernels/cpu/experts.h"
#include "tests/support/random_model.h"

static const struct loops *best_loops(void)
{
    const struct loops *loops = NULL;
    struct error error;
    assert_int_equal(loops_choose(NULL, &loops, &error), 0);
    return loops;
}

static void assert_route(bool renormalises, const float logits[5], const float *scales,
                         const float expected[4])
{
    float got[4];
    route_row(best_loops(), &(struct op_attributes){.n_active = 2, .renormalises = renormalises},
              logits, scales, 5, got);
    for (int i = 0; i < 4; i++)
        assert_true(isnan(expected[i]) ? isnan(got[i]) : fabsf(got[i] - expected[i]) < 1e-6F);
}

static void a_route_has_the_highest_logits_and_ties_go_to_the_lower_number(void **state)
{
    const float three = logf(3), scales[] = {1, 2, 3, 4, 5};
    assert_route(true, (float[]){-1, 0, 0, three, 0}, NULL, (float[]){0.25F, 0.75F, 1, 3});
    assert_route(true, (float[]){-0.0F, -1, -0.0F, 0, 0}, NULL, (float[]){0.5F, 0.5F, 0, 2});
    assert_route(true, (float[]){-9, -7, -8, -9, -7}, scales, (float[]){1, 2.5F, 1, 4});
    assert_route(false, (float[]){0, 0, 0, 0, three}, NULL, (float[]){1 / 7.0F, 3 / 7.0F, 0, 4});
    assert_route(true, (float[]){1, 2, 3, -NAN, 0}, NULL, (float[]){NAN, NAN, 2, 3});
}

/* Each stored value is its own index, so a projection shows where each of its values came from. */
static void each_layout_gives_an_experts_own_rows(void **state)
{
    enum { N = 3, WIDTH = 19, HIDDEN = 2, FUSED = 2 * HIDDEN, EXPERT = 2 };
    float indices[N * FUSED * WIDTH], scratch[HIDDEN * WIDTH], row[WIDTH], bias[FUSED];
    for (size_t i = 0; i < ARRAY_SIZE(indices); i++)
        indices[i] = (float)i;
    for (int form = 0; form < 4; form++) {
        bool interleaved = form & 1, transposed = form & 2;
        const struct tensor *gate_up =
            &(struct tensor){indices, FORMAT_F32, N * (transposed ? WIDTH : FUSED),
                             .n_columns = transposed ? FUSED : WIDTH};
        struct experts experts = {
            N,
            WIDTH,
            HIDDEN,
            interleaved ? GATE_UP_INTERLEAVED : GATE_UP_STACKED,
            transposed,
            {{&gate_up, 1, &(struct tensor){indices, FORMAT_F32, N, .n_columns = FUSED}}}};
        for (int up = 0; up < 2; up++) {
            struct tensor matrix = experts_matrix(&experts, up, EXPERT, scratch);
            experts_read_bias(&experts, up, EXPERT, bias);
            for (int i = 0; i < HIDDEN; i++) {
                int output = interleaved ? 2 * i + up : up * HIDDEN + i;
                assert_int_equal(bias[i], EXPERT * FUSED + output);
                tensor_read_row(&matrix, i, row);
                for (int j = 0; j < WIDTH; j++)
                    assert_int_equal(row[j] - EXPERT * FUSED * WIDTH,
                                     transposed ? j * FUSED + output : output * WIDTH + j);
            }
        }
    }
}

enum { N_EXPERTS = 12, N_ACTIVE = 3, WIDTH = 96, HIDDEN = 72, N_ROWS = 50 };

/* One OP_EXPERTS on the CPU, with random inputs and routes. */
struct layer {
    struct random_model model;
    struct op op;
    struct packed_experts *packed;
    struct thread_pool *pool;
    struct waves waves;
    char *weights;
    size_t weight_bytes;
    float in[N_ROWS][2 * WIDTH], routes[N_ROWS][2 * N_ACTIVE];
};

static int open_layer(void **state)
{
    const struct loops *loops = best_loops();
    struct layer *l = *state = xcalloc(1, sizeof *l);
    struct error error;
    l->model.format = FORMAT_Q8_0;
    l->op = (struct op){OP_EXPERTS, .attributes = {.n_active = N_ACTIVE}, .width = WIDTH,
                        .experts = random_model_experts(&l->model, N_EXPERTS, WIDTH, HIDDEN)};
    l->packed = packed_experts_new(loops, &l->op, WEIGHTS_NATIVE);
    /* Each expert gets pages of its own, which can then be protected. */
    l->packed->expert_bytes = ROUND_UP(l->packed->expert_bytes, (size_t)getpagesize());
    l->weight_bytes = packed_experts_bytes(l->packed);
    l->weights =
        mmap(NULL, l->weight_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(thread_pool_new(3, &l->pool, &error), 0);
    packed_experts_pack(l->packed, loops, l->pool, l->weights);

    waves_init(&l->waves, loops, &(struct program){&l->op, .n_ops = 1},
               &(struct backend_config){.max_tokens = N_ROWS});
    for (int i = 0; i < N_WAVE_BUFFERS; i++) {
        size_t stride = ROUND_UP(l->waves.widths[i], 2 * LANES_MAX);
        l->waves.buffers[i] =
            (struct rows){xcalloc(l->waves.max_pairs * stride, sizeof(float)), stride};
    }
    for (int row = 0; row < N_ROWS; row++) {
        float values[WIDTH];
        for (int i = 0; i < WIDTH; i++)
            values[i] = random_signed(&l->model.random);
        loops->quantise(FORMAT_Q8_0, values, WIDTH, l->in[row]);
        route_row(loops, &l->op.attributes, values, NULL, N_EXPERTS, l->routes[row]);
    }
    return 0;
}

static int close_layer(void **state)
{
    CLEANUP(freep) struct layer *l = *state;
    for (int i = 0; i < N_WAVE_BUFFERS; i++)
        free(l->waves.buffers[i].data);
    waves_destroy(&l->waves);
    thread_pool_free(l->pool);
    packed_experts_free(l->packed);
    random_model_destroy(&l->model);
    return munmap(l->weights, l->weight_bytes);
}

static void run_rows(struct layer *l, int first, int n, float out[][WIDTH])
{
    struct rows in = {l->in[first], ARRAY_SIZE(l->in[0])};
    struct experts_call call = {
        l->packed, {in, in}, {l->routes[first], ARRAY_SIZE(l->routes[0])}, {out[first], WIDTH}, n};
    waves_run(&l->waves, best_loops(), l->pool, &call);
}

/* Waves of 5 pairs cut experts in parts, and waves of 40 hold several. */
static void neither_the_batch_nor_its_waves_change_a_bit(void **state)
{
    struct layer *l = *state;
    float alone[N_ROWS][WIDTH], together[N_ROWS][WIDTH];
    for (int row = 0; row < N_ROWS; row++)
        run_rows(l, row, 1, alone);
    for (const int *size = (int[]){N_ROWS * N_ACTIVE, 40, 5, 0}; *size; size++) {
        l->waves.max_pairs = *size;
        memset(together, 0xff, sizeof together);
        run_rows(l, 0, N_ROWS, together);
        assert_memory_equal(together, alone, sizeof alone);
    }
}

/* Reading any other expert would be a segmentation fault. */
static void a_lone_row_reads_only_its_own_experts(void **state)
{
    struct layer *l = *state;
    float expected[N_ROWS][WIDTH], got[N_ROWS][WIDTH];
    size_t each = l->packed->expert_bytes;
    run_rows(l, 0, N_ROWS, expected);
    for (int row = 0; row < N_ROWS; row++) {
        assert_int_equal(mprotect(l->weights, l->weight_bytes, PROT_NONE), 0);
        for (int i = 0; i < N_ACTIVE; i++) {
            int expert = (int)l->routes[row][N_ACTIVE + i];
            assert_int_equal(mprotect(l->weights + expert * each, each, PROT_READ), 0);
        }
        run_rows(l, row, 1, got);
    }
    assert_memory_equal(got, expected, sizeof got);
}

/* Adds experts over the embeddings before a model's last operation. Returns the OP_EXPERTS. */
static struct op *add_experts(struct random_model *model, int n_experts, int n_active)
{
    struct program *p = &model->program;
    struct op sample = p->ops[--p->n_ops], op = {OP_ROUTE, .attributes.n_active = n_active};
    op.in = program_add(p, (struct op){OP_EMBED, .weight = random_model_router(model, n_experts)});
    op = (struct op){OP_EXPERTS, 0, program_add(p, op), .attributes.n_active = n_active,
                     .experts = random_model_experts(model, n_experts, p->ops[0].width, HIDDEN)};
    int value = program_add(p, op);
    program_add(p, sample);
    return &p->ops[value];
}

static void work_estimates_count_only_the_active_experts(void **state)
{
    double spans[3];
    for (int i = 0; i < 3; i++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_model_init(&model, 1, FORMAT_BF16);
        add_experts(&model, i == 1 ? 64 : 8, i == 2 ? 3 : 2);
        spans[i] = program_attention_span(&model.program);
    }
    assert_true(spans[0] == spans[1] && spans[2] > spans[0]);
}

#define ASSERT_REFUSED(change, words)                                     \
    do {                                                                  \
        CLEANUP(random_model_destroy) struct random_model model;          \
        random_model_init(&model, 1, FORMAT_Q8_0);                        \
        struct op *op = add_experts(&model, 8, 2), *route = op - 1;       \
        struct error error;                                               \
        (void)route, (change);                                            \
        assert_int_equal(program_check(&model.program, &error), -EINVAL); \
        if (!strstr(error.message, words))                                \
            fail_msg("%s", error.message);                                \
    } while (0)

static void the_checker_refuses_bad_experts(void **state)
{
    ASSERT_REFUSED((void)op, "nothing reads its value"); /* which is checked last */
    ASSERT_REFUSED(route->attributes.n_active = 9, "cannot choose that many");
    ASSERT_REFUSED(route->weight = &model.tensors[0], "a scale for each expert");
    ASSERT_REFUSED(op->attributes.n_active = 3, "differ in shape");
    ASSERT_REFUSED(op->in = op->in2, "a route must be the second input");
    ASSERT_REFUSED(op->experts = NULL, "do not fit");
    ASSERT_REFUSED(model.experts[0].experts.hidden_width++, "do not fit");
    ASSERT_REFUSED(model.experts[0].experts.transposed = true, "do not fit");
    ASSERT_REFUSED(op->experts = random_model_experts(&model, 7, op->width, 1), "a logit for each");
    ASSERT_REFUSED(op->attributes.cap = 7, "cap or factor");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_route_has_the_highest_logits_and_ties_go_to_the_lower_number),
        cmocka_unit_test(each_layout_gives_an_experts_own_rows),
        cmocka_unit_test_setup_teardown(neither_the_batch_nor_its_waves_change_a_bit, open_layer,
                                        close_layer),
        cmocka_unit_test_setup_teardown(a_lone_row_reads_only_its_own_experts, open_layer,
                                        close_layer),
        cmocka_unit_test(work_estimates_count_only_the_active_experts),
        cmocka_unit_test(the_checker_refuses_bad_experts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
