/* The cpu back end, with each instruction set, against ref and against itself, on random shapes. */
#include <stdio.h>

#include "common/base/alloc.h"
#include "kernels/cpu/loops.h"
#include "libkv/selftest/random_block.h"
#include "tests/support/quantised_dot.h"
#include "tests/support/random_model.h"

enum { N_SCORED = PAGE_TOKENS + 5, N_KV_TYPES = KV_NVFP4 + 1 };

/* The instruction sets that this machine runs, then NULL. */
static const char *isas[4];
static bool is_brief;

static void start_model(struct random_model *model, uint64_t seed, int format)
{
    random_model_init(model, seed, format);
    for (int s = 0; is_brief && s < N_SEQS; s++)
        model->lengths[s] = MIN(model->lengths[s], s ? 3 : 18);
}

static void assert_cpu_agrees(struct random_model *model, enum weights weights, float tolerance)
{
    static results expected, got;
    random_model_run(model, &backend_ref, NULL, weights, 1, N_ROWS_MAX, expected);
    for (const char **isa = isas; *isa; isa++) {
        random_model_run(model, &backend_cpu, *isa, weights, 2, N_ROWS_MAX, got);
        int n_ties = 0;
        for (int s = 0; s < N_SEQS; s++) {
            for (int i = 0; i < model->lengths[s]; i++) {
                assert_in_range(got[s][i].token, 0, N_VOCAB - 3);
                assert_true(fabsf(got[s][i].logprob - expected[s][i].logprob) < tolerance);
                n_ties += got[s][i].token != expected[s][i].token;
            }
        }
        assert_in_range(n_ties, 0, 15);
    }
}

/* With q8_0, the last bit of an output can become a whole step in the next matmul's input. */
static void whole_models_agree_with_ref(void **state)
{
    for (int seed = 0; seed < 12; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        start_model(&model, seed, ANY_FORMAT);
        assert_cpu_agrees(&model, seed >= 6, seed >= 6 ? 5e-2F : 2e-4F);
    }
    for (int seed = 0; seed < 3; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        start_model(&model, seed, seed ? ANY_QUANTISED : ANY_FORMAT);
        model.lengths[0] = 40;
        assert_cpu_agrees(&model, seed < 2 ? WEIGHTS_Q4_0 : WEIGHTS_NATIVE, 5e-2F);
    }
}

/* unit/recurrence.c has the bit-exact tests. This one also runs on emulated instruction sets. */
static void hybrids_agree_with_ref(void **state)
{
    for (int shape = 0; shape < N_HYBRID_SHAPES; shape++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_model_init_hybrid(&model, shape, FORMAT_F32);
        assert_cpu_agrees(&model, WEIGHTS_NATIVE, 1e-3F);
    }
}

#define ADD(model, ...) program_add(&(model)->program, (struct op){.kind = __VA_ARGS__})

static int add_biased_matmul(struct random_model *model, int in, bool at_least_q8)
{
    const struct tensor *weight =
        random_model_tensor(model, "", N_VOCAB, model->program.ops[in].width);
    return ADD(model, OP_MATMUL, .in = in, .weight = weight,
               .bias = random_model_tensor(model, "", 1, N_VOCAB),
               .attributes.at_least_q8 = at_least_q8);
}

/*
 * Replaces the program with one matmul of the embeddings or, if `is_swiglu`, two and their SwiGLU.
 * Nothing reads the KV store, which is there because a back end needs a layer to size its pages.
 */
static void reduce_to_matmul(struct random_model *model, int width, bool is_swiglu)
{
    model->program.n_ops = model->program.n_layers = 0;
    int x = ADD(model, OP_EMBED, .weight = random_model_tensor(model, "", N_VOCAB, width),
                .attributes.at_least_q8 = true);
    int selected = ADD(model, OP_SELECT, .in = x);
    x = add_biased_matmul(model, selected, !is_swiglu);
    if (is_swiglu) {
        int up = add_biased_matmul(model, selected, false);
        x = ADD(model, OP_ACTIVATION, .in = x, .attributes.activation = ACTIVATION_SILU);
        x = ADD(model, OP_MUL, .in = x, .in2 = up);
    }
    int layer = program_add_layer(&model->program, (struct layer_shape){1, 1, 2, .window = 0});
    int keys = ADD(model, OP_EMBED, .weight = random_model_tensor(model, "", N_VOCAB, 2));
    ADD(model, OP_KV_STORE, .in = keys, .in2 = keys, .attributes.layer = layer);
    ADD(model, OP_SAMPLE, .in = x);
}

/* Both back ends quantise the same input here, so no rounding is magnified. */
static void lone_matmuls_agree_with_ref_closely(void **state)
{
    for (int seed = 0; seed < 18; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        start_model(&model, seed, ANY_FORMAT);
        reduce_to_matmul(&model, model.program.ops[0].weight->n_columns, seed % 2);
        assert_cpu_agrees(&model, seed % 3, 5e-6F);
    }
}

static void quantised_matmuls_agree_with_ref_closely(void **state)
{
    for (int n = 2 * FORMAT_Q8_0; n < 2 * N_FORMATS + 4; n++) {
        CLEANUP(random_model_destroy) struct random_model model;
        start_model(&model, n, n / 2 < N_FORMATS ? n / 2 : ANY_QUANTISED);
        model.lengths[0] = 20;
        reduce_to_matmul(&model, n % 2 ? 300 : 512, n % 2 || n / 2 >= N_FORMATS);
        assert_cpu_agrees(&model, WEIGHTS_NATIVE, 5e-6F);
    }
}

/*
 * Each output y is scaled to the logit -2^60 max(y, 0), beside which the log-sum-exp vanishes. So
 * the logprob of a positive y has all of y's bits.
 */
static void assert_matmul_follows_its_definition(enum format format, const char *isa, int n_rows)
{
    enum { WIDTH = 3 * SEGMENT_COLUMNS + 40, N_OUTPUTS = N_SEQS * N_ROWS_MAX };
    CLEANUP(random_model_destroy) struct random_model model = {.format = format};
    const struct tensor *matrix = random_model_tensor(&model, "", N_VOCAB, WIDTH);
    model.format = FORMAT_F32;
    const struct tensor *table = random_model_tensor(&model, "", N_VOCAB, WIDTH);
    model.program.vocab_size = N_VOCAB;
    program_add_layer(&model.program, (struct layer_shape){1, 1, 2, 0});
    int x = ADD(&model, OP_MATMUL, .in = ADD(&model, OP_EMBED, .weight = table), .weight = matrix);
    x = ADD(&model, OP_SELECT, .in = x);
    x = ADD(&model, OP_ACTIVATION, .in = x, .attributes.activation = ACTIVATION_RELU);
    ADD(&model, OP_SAMPLE, .in = ADD(&model, OP_SCALE, .in = x, .attributes.factor = -0x1p60F));

    int32_t ids[N_VOCAB];
    struct batch_output outputs[N_OUTPUTS];
    struct sampled_token sampled[N_OUTPUTS];
    for (int i = 0; i < N_VOCAB; i++)
        ids[i] = i;
    for (int i = 0; i < N_OUTPUTS; i++)
        outputs[i] = (struct batch_output){i * n_rows / N_OUTPUTS, SAMPLING_NEUTRAL,
                                           .score = &ids[i % N_VOCAB]};
    struct batch batch = {ids,     &(struct batch_seq){0, n_rows, 0, .block_tables = {ids}},
                          outputs, n_rows,
                          1,       N_OUTPUTS};
    CLEANUP(backend_closep)
    struct backend *cpu = random_model_open(&model, &backend_cpu, isa, WEIGHTS_NATIVE, 2);
    struct error error;
    backend_cpu.submit(cpu, &batch);
    assert_int_equal(backend_cpu.collect(cpu, sampled, &error), 0);

    CLEANUP(freep) float *expected = quantised_matmul(matrix, table->data, n_rows);
    int n_compared = 0;
    for (int i = 0; i < N_OUTPUTS; i++) {
        float y = expected[outputs[i].row * N_VOCAB + i % N_VOCAB];
        n_compared += y > 0;
        if (y > 0 && sampled[i].logprob != y * -0x1p60F)
            fail_msg("%s, %s: %a, not %a", isa, format_name(format), sampled[i].logprob * -0x1p-60,
                     y);
    }
    assert_in_range(n_compared, N_OUTPUTS / 4, N_OUTPUTS);
}

static void quantised_matmuls_have_the_same_bits_wherever_there_is_an_fma(void **state)
{
    for (const char **isa = isas; *isa; isa++)
        for (int format = FORMAT_Q8_0; format < N_FORMATS && strcmp(*isa, "portable") != 0;
             format++)
            for (int n_rows = 1; n_rows < 20; n_rows += 18)
                assert_matmul_follows_its_definition(format, *isa, n_rows);
}

/* 16-bit partial sums are nearest to overflow when all codes and activations are extreme. */
static void extreme_codes_agree_with_ref_closely(void **state)
{
    enum { WIDTH = QUANT_BLOCK_MAX };
    for (int format = FORMAT_Q8_0; format < N_FORMATS; format++) {
        CLEANUP(random_model_destroy) struct random_model model;
        start_model(&model, 0, format);
        model.lengths[0] = 20;
        reduce_to_matmul(&model, WIDTH, false);
        const struct tensor *matrix = model.program.ops[2].weight;
        struct block_shape shape = format_shape(format);
        static const uint8_t fillers[] = {0, 0x77, 0x7f, 0x80, 0xff};
        for (int i = 0; i < N_VOCAB * WIDTH / shape.block; i++) {
            uint8_t *block = (uint8_t *)matrix->data + i * shape.block_bytes;
            memset(block, fillers[i * shape.block / WIDTH % sizeof fillers], shape.block_bytes);
            random_block_scale(format, block, 0.05F);
        }

        model.format = FORMAT_F32;
        model.program.ops[0].weight = random_model_tensor(&model, "", N_VOCAB, WIDTH);
        for (int i = 0; i < N_VOCAB * WIDTH; i++)
            ((float *)model.program.ops[0].weight->data)[i] = i / WIDTH % 2 ? 0.02F : -0.02F;
        assert_cpu_agrees(&model, WEIGHTS_NATIVE, 5e-6F);
    }
}

/* Adds embeddings that are uniform in [-2, 2). */
static int add_embedding(struct random_model *model, int width)
{
    const struct tensor *table = random_model_tensor(model, "", N_VOCAB, width);
    for (int i = 0; i < N_VOCAB * width; i++)
        ((float *)table->data)[i] *= sqrtf((float)width);
    return ADD(model, OP_EMBED, .weight = table);
}

/* Keys and values start from the same bits, so both back ends store the same codes. */
static void lone_attention_agrees_with_ref_closely(void **state)
{
    static const struct layer_shape shapes[] = {
        {7, 1, 2, 0},   {4, 2, 10, 0},  {3, 3, 34, 0},  {6, 2, 64, 0},
        {5, 1, 80, 0},  {2, 2, 254, 0}, {2, 1, 256, 0}, {1, 1, 258, 0},
        {2, 1, 512, 0}, {3, 1, 34, 1},  {4, 2, 64, 37}, {1, 1, 10, 270},
    };
    for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
        CLEANUP(random_model_destroy) struct random_model model;
        start_model(&model, i, FORMAT_F32);
        struct program *program = &model.program;
        struct layer_shape shape = program->layers[0] = shapes[i];
        program->n_ops = 0;
        program->n_layers = 1;
        int width = shape.n_heads * shape.head_dim, queries = add_embedding(&model, width);
        int keys = add_embedding(&model, shape.n_kv_heads * shape.head_dim);
        int values = add_embedding(&model, shape.n_kv_heads * shape.head_dim);
        ADD(&model, OP_KV_STORE, .in = keys, .in2 = values);
        int x = ADD(&model, OP_ATTENTION, .in = queries,
                    .weight = i % 2 ? random_model_tensor(&model, "", 1, shape.n_heads) : NULL,
                    .attributes.factor = 1 / sqrtf((float)shape.head_dim));
        x = ADD(&model, OP_SELECT, .in = x);
        x = ADD(&model, OP_MATMUL, .in = x,
                .weight = random_model_tensor(&model, "", N_VOCAB, width));
        ADD(&model, OP_SAMPLE, .in = x);
        if (is_brief && shape.head_dim == 10)
            model.lengths[0] = SEGMENT_TOKENS + 1;
        for (model.kv_type = KV_F16; model.kv_type <= KV_NVFP4; model.kv_type++)
            assert_cpu_agrees(&model, false, 1e-5F);
    }
}

static void bits_depend_on_neither_chunks_nor_threads(void **state)
{
    static const int chunks[] = {1, 3, 14};
    static results expected, got;
    for (int n = 0; n < 6 * N_KV_TYPES; n++) {
        CLEANUP(random_model_destroy) struct random_model model;
        int seed = n / N_KV_TYPES;
        start_model(&model, seed, seed == 2 || seed == 4 ? ANY_QUANTISED : ANY_FORMAT);
        model.kv_type = n % N_KV_TYPES;
        for (const char **isa = isas; *isa; isa++) {
            random_model_run(&model, &backend_cpu, *isa, seed % 2, 1, N_ROWS_MAX, expected);
            for (int i = 0; i < 3; i++) {
                if (model.kv_type != KV_F16 && i != n % 3)
                    continue; /* The smaller types take turns, to save time. */
                random_model_run(&model, &backend_cpu, *isa, seed % 2, i + 2, chunks[i], got);
                assert_memory_equal(expected, got, sizeof got);
            }
        }
    }
}

/* Windows shorter than a tile, across pages, and across segments, over NaNs in the freed pages. */
static void nor_do_they_in_sliding_windows(void **state)
{
    static const int windows[] = {2, 21, 45, 260};
    static results expected, got;
    for (int n = 0; n < (int)ARRAY_SIZE(windows); n++) {
        CLEANUP(random_model_destroy) struct random_model model;
        start_model(&model, n + 1, ANY_FORMAT);
        model.kv_type = (n + 3) % N_KV_TYPES;
        model.program.layers[0].window = windows[n];
        model.program.layers[1].window = n % 2 * windows[n];
        for (const char **isa = isas; *isa; isa++) {
            random_model_run(&model, &backend_cpu, *isa, WEIGHTS_NATIVE, 1, N_ROWS_MAX, expected);
            for (int chunk = 1; chunk <= 7; chunk += 6) {
                random_model_run(&model, &backend_cpu, *isa, WEIGHTS_NATIVE, 3, chunk, got);
                assert_memory_equal(expected, got, sizeof got);
            }
        }
    }
}

static void what_a_page_held_before_does_not_matter(void **state)
{
    static results expected, got;
    CLEANUP(random_model_destroy) struct random_model model;
    start_model(&model, 3, ANY_FORMAT);
    struct random_model poisoned = model;
    for (int s = 0; s < N_SEQS; s++) {
        poisoned.tokens[s][0] = N_VOCAB - 1;
        poisoned.lengths[s] = is_brief ? 2 * PAGE_TOKENS : LENGTH_MAX;
    }
    for (const char **isa = isas; *isa; isa++) {
        for (int n = 0; n <= N_KV_TYPES; n++) {
            bool quantise = n == N_KV_TYPES;
            model.kv_type = n % N_KV_TYPES;
            random_model_run(&model, &backend_cpu, *isa, quantise, 2, 9, expected);
            CLEANUP(backend_closep)
            struct backend *backend = random_model_open(&model, &backend_cpu, *isa, quantise, 2);
            random_model_run_chunks(&poisoned, backend, N_ROWS_MAX, got);
            assert_int_equal(got[1][poisoned.lengths[1] - 1].token, TOKEN_NOT_FINITE);
            memset(got, 0, sizeof got);
            random_model_run_chunks(&model, backend, 9, got);
            assert_memory_equal(expected, got, sizeof got);
        }
    }
}

/* Runs N_SCORED tokens of the first sequence, and scores the token that follows each. */
static void score(struct random_model *model, struct backend *backend, const int32_t *block_table,
                  int position, struct sampled_token out[N_SCORED])
{
    int32_t *tokens = model->tokens[0] + position;
    struct batch_seq seq = {0, N_SCORED, position, .block_tables = {block_table}};
    struct batch_output outputs[N_SCORED];
    for (int i = 0; i < N_SCORED; i++)
        outputs[i] = (struct batch_output){.row = i, .score = &tokens[i + 1]};
    struct batch batch = {tokens, &seq, outputs, N_SCORED, 1, N_SCORED};
    struct error error;
    backend->class->submit(backend, &batch);
    assert_int_equal(backend->class->collect(backend, out, &error), 0);
    for (int i = 0; i < N_SCORED; i++)
        assert_true(out[i].token == tokens[i + 1] && out[i].logprob < 0);
}

static void assert_pages_move(struct random_model *model, const struct backend_class *class,
                              const char *isa)
{
    static const int32_t original[] = {0, 1, 2}, forked[] = {0, 3, 4}, moved[] = {7, 5, 6};
    struct sampled_token expected[N_SCORED], got[N_SCORED];
    CLEANUP(backend_closep) struct backend *first = random_model_open(model, class, isa, false, 1);
    CLEANUP(backend_closep) struct backend *second = random_model_open(model, class, isa, false, 2);
    score(model, first, original, 0, got);

    class->copy_page(first, original[1], forked[1]);
    struct backend_config config = {.kv_type = model->kv_type, .isa = isa};
    void *bytes = xmalloc(class->measure(&model->program, &config).layout.page_bytes);
    for (int i = 0; i < 2; i++)
        assert_true(class->read_page(first, original[i], bytes) &&
                    class->write_page(second, moved[i], bytes));
    free(bytes);

    score(model, first, original, N_SCORED, expected);
    class->release_page(first, original[1]);
    score(model, first, forked, N_SCORED, got);
    assert_memory_equal(expected, got, sizeof got);
    score(model, second, moved, N_SCORED, got);
    assert_memory_equal(expected, got, sizeof got);
}

static void a_sequence_goes_on_from_copies_of_its_pages(void **state)
{
    for (int seed = 0; seed < 6; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        start_model(&model, seed, ANY_FORMAT);
        for (model.kv_type = KV_F16; model.kv_type <= KV_NVFP4; model.kv_type++) {
            assert_pages_move(&model, &backend_ref, NULL);
            for (const char **isa = isas; *isa; isa++)
                assert_pages_move(&model, &backend_cpu, *isa);
        }
    }
}

static void f16_is_ieee_754(void **state)
{
    assert_true(f16_to_f32(0x3c00) == 1 && f16_to_f32(0xfbff) == -65504 &&
                f16_to_f32(1) == 0x1p-24F);
    assert_true(isinf(f16_to_f32(f16_from_f32(65520))) && isnan(f16_to_f32(f16_saturate(NAN))));
    assert_int_equal(f16_saturate(-1e9F), 0xfbff);
    for (uint16_t half = 0; half < 0x7bff; half++) {
        float middle = (f16_to_f32(half) + f16_to_f32(half + 1)) / 2;
        assert_int_equal(f16_from_f32(nextafterf(middle, 0)), half);
        assert_int_equal(f16_from_f32(middle), half + half % 2);
        assert_int_equal(f16_from_f32(-nextafterf(middle, 1e9F)), 0x8000 | (half + 1));
    }
}

/* test_isas.py names one instruction set, which is emulated, and so gets shorter sequences. */
int main(int argc, char **argv)
{
    static const char *const names[] = {"portable", "avx2", "avx512", "neon"};
    for (size_t i = 0, n = 0; i < ARRAY_SIZE(names); i++) {
        const struct loops *loops;
        struct error error;
        if (argc > 1 && strcmp(argv[1], names[i]) != 0)
            continue;
        if (loops_choose(names[i], &loops, &error) >= 0)
            isas[n++] = names[i];
        else
            printf("# %s\n", error.message);
    }
    if (!*isas)
        return EXIT_FAILURE;
    is_brief = argc > 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whole_models_agree_with_ref),
        cmocka_unit_test(hybrids_agree_with_ref),
        cmocka_unit_test(lone_matmuls_agree_with_ref_closely),
        cmocka_unit_test(quantised_matmuls_agree_with_ref_closely),
        cmocka_unit_test(quantised_matmuls_have_the_same_bits_wherever_there_is_an_fma),
        cmocka_unit_test(extreme_codes_agree_with_ref_closely),
        cmocka_unit_test(lone_attention_agrees_with_ref_closely),
        cmocka_unit_test(bits_depend_on_neither_chunks_nor_threads),
        cmocka_unit_test(nor_do_they_in_sliding_windows),
        cmocka_unit_test(what_a_page_held_before_does_not_matter),
        cmocka_unit_test(a_sequence_goes_on_from_copies_of_its_pages),
        cmocka_unit_test(f16_is_ieee_754),
    };
#ifdef __SANITIZE_THREAD__
    /* These would spend minutes in ref, which has one thread. The rest run the same kernels. */
    cmocka_set_skip_filter("*_with_ref*");
#endif
    return cmocka_run_group_tests(tests, NULL, NULL);
}
