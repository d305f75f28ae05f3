/* Programs: the checker, the fingerprint, and the cpu back end against ref on random ones. */
#include <errno.h>
#include <limits.h>

#include "kernels/cpu/plan.h"
#include "libkv/model/fingerprint.h"
#include "tests/support/random_program.h"

enum { N_PROGRAMS = 300 };

static const char *const isas[] = {"portable", "avx2", "avx512", "neon"};

static bool can_run(const char *isa)
{
    const struct loops *loops;
    struct error error;
    return loops_choose(isa, &loops, &error) >= 0;
}

/* Also asserts that neither fusion, chunks nor threads change a bit. */
static float distance_from_ref(struct random_model *model, enum weights weights)
{
    static results expected, fused, unfused;
    float distance = 0;
    random_model_run(model, &backend_ref, NULL, weights, 1, N_ROWS_MAX, expected);
    for (size_t i = 0; i < ARRAY_SIZE(isas); i++) {
        if (!can_run(isas[i]))
            continue;
        model->unfused = false;
        random_model_run(model, &backend_cpu, isas[i], weights, 2, N_ROWS_MAX, fused);
        model->unfused = true;
        random_model_run(model, &backend_cpu, isas[i], weights, 1, 3, unfused);
        assert_memory_equal(fused, unfused, sizeof fused);
        distance = MAX(distance, results_distance(model, fused, expected));
    }
    return distance;
}

/* The last bit of a key can decide how the f16 cache rounds it, which is what the bound allows. */
static void random_float_programs_agree_with_ref(void **state)
{
    for (int seed = 0; seed < N_PROGRAMS; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_program_init(&model, seed, ANY_FORMAT);
        float distance = distance_from_ref(&model, WEIGHTS_NATIVE);
        if (distance > 1e-3F)
            fail_msg("seed %d differs by %g", seed, distance);
    }
}

/* Here the last bit of a value can become a whole step of an 8-bit activation or a cached key. */
static void random_quantised_programs_agree_with_ref(void **state)
{
    for (int seed = 0; seed < N_PROGRAMS / 3; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_program_init(&model, N_PROGRAMS + seed, seed % 3 ? ANY_FORMAT : ANY_QUANTISED);
        model.kv_type = seed % 2 ? KV_Q8 : KV_F16;
        float distance = distance_from_ref(&model, seed % 3);
        if (distance > 5e-2F)
            fail_msg("seed %d differs by %g", seed, distance);
    }
}

struct fusions {
    int n_stages, n_swiglu, n_accumulating;
};

static struct fusions count_fusions(const struct program *program, bool unfused)
{
    CLEANUP(plan_free) struct plan plan;
    plan_build(&plan, program, &loops_portable, &(struct backend_config){.unfused = unfused});
    struct fusions found = {.n_stages = plan.n_stages};
    for (const struct stage *stage = plan.stages; stage < plan.stages + plan.n_stages; stage++) {
        for (const struct kernel *k = stage->kernels; k < stage->kernels + stage->n_kernels; k++) {
            found.n_swiglu += k->packed && k->packed->matrix.is_swiglu;
            found.n_accumulating += k->accumulates;
        }
    }
    return found;
}

static void random_programs_cover_every_operation_and_fusion(void **state)
{
    int kinds[N_OP_KINDS] = {0}, norms[N_NORM_KINDS] = {0}, activations[N_ACTIVATIONS] = {0};
    int n_swiglu = 0, n_accumulating = 0;
    for (int seed = 0; seed < N_PROGRAMS; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_program_init(&model, seed, FORMAT_F32);
        for (const struct op *op = model.program.ops; op->kind != OP_SAMPLE; op++) {
            kinds[op->kind]++;
            norms[op->attributes.norm] += op->kind == OP_NORM;
            activations[op->attributes.activation] += op->kind == OP_ACTIVATION;
        }
        struct fusions fused = count_fusions(&model.program, false);
        struct fusions unfused = count_fusions(&model.program, true);
        assert_true(unfused.n_swiglu + unfused.n_accumulating == 0);
        assert_true(unfused.n_stages >= model.program.n_ops);
        n_swiglu += fused.n_swiglu;
        n_accumulating += fused.n_accumulating;
    }
    for (int i = 0; i < OP_SAMPLE; i++)
        assert_true(kinds[i] >= 50);
    for (int i = 0; i < N_NORM_KINDS; i++)
        assert_true(norms[i] >= 50);
    for (int i = 0; i < N_ACTIVATIONS; i++)
        assert_true(activations[i] >= 20);
    assert_in_range(n_swiglu, 20, INT_MAX);
    assert_in_range(n_accumulating, 200, INT_MAX);
}

static void assert_outputs_are_unshared(const struct stage *stage)
{
    for (int i = 0; i < stage->n_kernels; i++) {
        for (int j = 0; j < stage->n_kernels; j++) {
            assert_int_not_equal(stage->kernels[i].out, stage->kernels[j].in);
            assert_true(i == j || stage->kernels[i].out != stage->kernels[j].out);
        }
    }
}

/* Tasks start in order, so a race within a stage would seldom show in the logprobs. */
static void matmuls_and_attention_have_outputs_of_their_own(void **state)
{
    for (int seed = 0; seed < N_PROGRAMS; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_program_init(&model, seed, FORMAT_F32);
        CLEANUP(plan_free) struct plan plan;
        plan_build(&plan, &model.program, &loops_portable, &(struct backend_config){0});
        for (int i = 0; i < plan.n_stages; i++)
            if (plan.stages[i].kind == STAGE_MATMULS || plan.stages[i].kind == STAGE_ATTENTION)
                assert_outputs_are_unshared(&plan.stages[i]);
    }
}

/* A fusion that stopped firing would cost a barrier, and fail no other test. */
static void a_llama_layer_is_ten_stages(void **state)
{
    CLEANUP(random_model_destroy) struct random_model model;
    random_model_init(&model, 1, FORMAT_BF16);
    struct fusions found = count_fusions(&model.program, false);
    assert_int_equal(found.n_stages, 2 * 10 + 3);
    assert_int_equal(found.n_swiglu, 2);
    assert_int_equal(found.n_accumulating, 4);
}

static struct op *first_op(struct program *program, enum op_kind kind)
{
    struct op *op = program->ops;
    while (op->kind != kind)
        op++;
    return op;
}

#define ASSERT_REFUSED(kind, change, words)                               \
    do {                                                                  \
        CLEANUP(random_model_destroy) struct random_model model;          \
        random_model_init(&model, 1, FORMAT_BF16);                        \
        struct error error;                                               \
        assert_int_equal(program_check(&model.program, &error), 0);       \
        struct op *op = first_op(&model.program, kind);                   \
        (void)op, (change);                                               \
        assert_int_equal(program_check(&model.program, &error), -EINVAL); \
        if (!strstr(error.message, words))                                \
            fail_msg("%s", error.message);                                \
    } while (0)

/* Makes an operation one of another kind, over the same input. */
static void become(struct op *op, enum op_kind kind, struct op_attributes attributes)
{
    op->kind = kind;
    op->attributes = attributes;
}

static void the_checker_refuses_bad_data_flow(void **state)
{
    ASSERT_REFUSED(OP_NORM, op->in = 1, "operation 1 (norm) is invalid: an input is not");
    ASSERT_REFUSED(OP_NORM, op->in = -1, "an input is not");
    ASSERT_REFUSED(OP_ATTENTION, op->in = (int)(op - model.program.ops) - 1, "an input is not");
    ASSERT_REFUSED(OP_MUL, op->in2 = 0, "differ in shape");
    ASSERT_REFUSED(OP_MUL, op->in2 = op->in, "nothing reads its value");
    ASSERT_REFUSED(OP_MUL, op->width++, "does not follow");
    ASSERT_REFUSED(OP_MUL, op->kind = (enum op_kind)N_OP_KINDS, "no known kind");
    ASSERT_REFUSED(OP_SELECT, op[1].in = (int)(op - model.program.ops), "have been selected");
    ASSERT_REFUSED(OP_SAMPLE, op->in = 0, "not the selected rows");
    ASSERT_REFUSED(OP_SAMPLE, model.program.n_ops--, "must end by sampling");
    ASSERT_REFUSED(OP_ACTIVATION, op->kind = OP_SAMPLE, "not the last");
}

static void the_checker_refuses_bad_tensors_and_attributes(void **state)
{
    ASSERT_REFUSED(OP_EMBED, model.program.vocab_size = N_VOCAB + 1, "some tokens have no row");
    ASSERT_REFUSED(OP_MATMUL, op->weight = NULL, "no matrix");
    ASSERT_REFUSED(OP_MATMUL, op->bias = op->weight, "does not fit");
    ASSERT_REFUSED(OP_MUL, op->bias = &model.tensors[0], "cannot use");
    ASSERT_REFUSED(OP_NORM, op->weight = &model.tensors[0], "not the size of a group");
    ASSERT_REFUSED(OP_NORM, op->attributes.epsilon = NAN, "epsilon");
    ASSERT_REFUSED(OP_NORM, op->attributes.norm = (enum norm_kind)N_NORM_KINDS, "kind of norm");
    ASSERT_REFUSED(OP_NORM, op->attributes.weight_offset = INFINITY, "weight offset");
    ASSERT_REFUSED(OP_ACTIVATION, op->attributes.activation = (enum activation)N_ACTIVATIONS,
                   "no such activation");
    ASSERT_REFUSED(OP_ROPE, op->attributes.group_size = 0, "do not divide");
    ASSERT_REFUSED(OP_ROPE, op->attributes.group_size = 2, "more than a head");
    ASSERT_REFUSED(OP_ROPE, op->attributes.rope = 1, "no such RoPE table");
    ASSERT_REFUSED(OP_ROPE, model.program.ropes[0].frequencies[1] = NAN, "RoPE table 0");
    ASSERT_REFUSED(OP_ROPE, become(op, OP_SCALE, (struct op_attributes){.factor = NAN}), "factor");
    ASSERT_REFUSED(OP_ROPE, op->kind = OP_SOFTCAP, "cap");
    ASSERT_REFUSED(OP_ROPE, op->kind = OP_POSITION_SCALE, "period");
    struct op_attributes view = {.group_size = 2, .first_column = 1, .n_columns = 2};
    ASSERT_REFUSED(OP_ROPE, become(op, OP_VIEW, view), "within a group");
}

static void the_checker_refuses_bad_uses_of_the_cache(void **state)
{
    ASSERT_REFUSED(OP_KV_STORE, op->attributes.layer = 2, "no such layer");
    ASSERT_REFUSED(OP_KV_STORE, op->attributes.layer = 1, "has not been stored");
    ASSERT_REFUSED(OP_KV_STORE, (op->attributes.layer = op[1].attributes.layer = 1),
                   "stored twice");
    ASSERT_REFUSED(OP_ATTENTION, op->attributes.factor = 0, "scale");
    ASSERT_REFUSED(OP_ATTENTION, op->weight = &model.tensors[0], "a sink for each head");
    ASSERT_REFUSED(OP_ATTENTION, model.program.layers[0].window = -1, "a window of -1");
    ASSERT_REFUSED(OP_ATTENTION,
                   (model.program.layers[0].window = 4, model.program.layers[1].window = 5),
                   "layer 1 cannot have a window of 5");
    ASSERT_REFUSED(OP_ATTENTION, model.program.layers[0].n_heads *= 2, "layer's heads");
    ASSERT_REFUSED(OP_ATTENTION, model.program.layers[0].head_dim = 7, "layer 0 cannot");
    ASSERT_REFUSED(OP_ATTENTION, model.program.layers[0].head_dim = 514, "layer 0 cannot");
    ASSERT_REFUSED(OP_ATTENTION, program_add_layer(&model.program, model.program.layers[0]),
                   "nothing attends to layer 2");
}

static void assert_each_byte_counts(const struct program *program, void *bytes, size_t size)
{
    struct checksum before = fingerprint_program(program, NULL);
    for (uint8_t *byte = bytes; byte < (uint8_t *)bytes + size; byte++) {
        *byte ^= 1;
        struct checksum after = fingerprint_program(program, NULL);
        *byte ^= 1;
        assert_memory_not_equal(&before, &after, sizeof before);
    }
}

static void every_attribute_changes_the_keys_of_pages(void **state)
{
    CLEANUP(random_model_destroy) struct random_model model;
    random_model_init(&model, 1, FORMAT_BF16);
    struct program *program = &model.program;
    struct op *add = first_op(program, OP_ADD);
    assert_each_byte_counts(program, &add->attributes, sizeof add->attributes);
    assert_each_byte_counts(program, &add->in2, sizeof add->in2);
    assert_each_byte_counts(program, program->ropes, sizeof *program->ropes);
    assert_each_byte_counts(program, program->layers, 2 * sizeof *program->layers);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_float_programs_agree_with_ref),
        cmocka_unit_test(random_quantised_programs_agree_with_ref),
        cmocka_unit_test(random_programs_cover_every_operation_and_fusion),
        cmocka_unit_test(matmuls_and_attention_have_outputs_of_their_own),
        cmocka_unit_test(a_llama_layer_is_ten_stages),
        cmocka_unit_test(the_checker_refuses_bad_data_flow),
        cmocka_unit_test(the_checker_refuses_bad_tensors_and_attributes),
        cmocka_unit_test(the_checker_refuses_bad_uses_of_the_cache),
        cmocka_unit_test(every_attribute_changes_the_keys_of_pages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
