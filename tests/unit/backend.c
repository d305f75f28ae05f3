/* The cpu back end, with each instruction set, against ref and against itself, on random shapes. */
#include <stdio.h>

#include "common/base/alloc.h"
#include "kernels/cpu/loops.h"
#include "tests/support/trial.h"

enum { N_SCORED = PAGE_TOKENS + 5, N_KV_TYPES = KV_NVFP4 + 1 };

/* The instruction sets that this machine runs, then NULL. */
static const char *isas[4];
static bool is_brief;

static void start_trial(struct trial *trial, uint64_t seed, int format)
{
    trial_init(trial, seed, format);
    for (int s = 0; is_brief && s < N_SEQS; s++)
        trial->lengths[s] = MIN(trial->lengths[s], s ? 3 : 18);
}

static void assert_cpu_agrees(struct trial *trial, enum weights weights, float tolerance)
{
    static results expected, got;
    trial_run(trial, &backend_ref, NULL, weights, 1, N_ROWS_MAX, expected);
    for (const char **isa = isas; *isa; isa++) {
        trial_run(trial, &backend_cpu, *isa, weights, 2, N_ROWS_MAX, got);
        int n_ties = 0;
        for (int s = 0; s < N_SEQS; s++) {
            for (int i = 0; i < trial->lengths[s]; i++) {
                assert_in_range(got[s][i].token, 0, N_VOCAB - 3);
                assert_true(fabsf(got[s][i].logprob - expected[s][i].logprob) < tolerance);
                n_ties += got[s][i].token != expected[s][i].token;
            }
        }
        assert_in_range(n_ties, 0, 15);
    }
}

/* Under q8_0, the last bit of a sum can become a whole step of the next product's input. */
static void whole_models_agree_with_ref(void **state)
{
    for (int seed = 0; seed < 12; seed++) {
        CLEANUP(trial_destroy) struct trial trial;
        start_trial(&trial, seed, ANY_FORMAT);
        assert_cpu_agrees(&trial, seed >= 6, seed >= 6 ? 5e-2F : 2e-4F);
    }
    for (int seed = 0; seed < 3; seed++) {
        CLEANUP(trial_destroy) struct trial trial;
        start_trial(&trial, seed, seed ? ANY_QUANTISED : ANY_FORMAT);
        trial.lengths[0] = 40;
        assert_cpu_agrees(&trial, seed < 2 ? WEIGHTS_Q4_0 : WEIGHTS_NATIVE, 5e-2F);
    }
}

#define ADD(trial, ...) program_add(&(trial)->program, (struct op){.kind = __VA_ARGS__})

static int add_biased_matmul(struct trial *trial, int in, bool at_least_q8)
{
    const struct tensor *weight =
        trial_make_tensor(trial, "", N_VOCAB, trial->program.ops[in].width);
    return ADD(trial, OP_MATMUL, .in = in, .weight = weight,
               .bias = trial_make_tensor(trial, "", 1, N_VOCAB),
               .attributes.at_least_q8 = at_least_q8);
}

/*
 * Replaces the program with one matmul of the embeddings or, if `gated`, two and their SwiGLU.
 * Nothing reads the KV store, which is there because a back end needs a layer to size its pages.
 */
static void reduce_to_matmul(struct trial *trial, int width, bool gated)
{
    trial->program.n_ops = trial->program.n_layers = 0;
    int x = ADD(trial, OP_EMBED, .weight = trial_make_tensor(trial, "", N_VOCAB, width),
                .attributes.at_least_q8 = true);
    int selected = ADD(trial, OP_SELECT, .in = x);
    x = add_biased_matmul(trial, selected, !gated);
    if (gated) {
        int up = add_biased_matmul(trial, selected, false);
        x = ADD(trial, OP_ACTIVATION, .in = x, .attributes.activation = ACTIVATION_SILU);
        x = ADD(trial, OP_MUL, .in = x, .in2 = up);
    }
    int layer = program_add_layer(&trial->program, (struct layer_shape){1, 1, 2});
    int keys = ADD(trial, OP_EMBED, .weight = trial_make_tensor(trial, "", N_VOCAB, 2));
    ADD(trial, OP_KV_STORE, .in = keys, .in2 = keys, .attributes.layer = layer);
    ADD(trial, OP_SAMPLE, .in = x);
}

/* Here both start from the same bits, so that cannot happen. */
static void lone_matmuls_agree_with_ref_closely(void **state)
{
    for (int seed = 0; seed < 18; seed++) {
        CLEANUP(trial_destroy) struct trial trial;
        start_trial(&trial, seed, ANY_FORMAT);
        reduce_to_matmul(&trial, trial.program.ops[0].weight->n_columns, seed % 2);
        assert_cpu_agrees(&trial, seed % 3, 5e-6F);
    }
}

static void quantised_matmuls_agree_with_ref_closely(void **state)
{
    for (int n = 2 * FORMAT_Q8_0; n < 2 * N_FORMATS + 4; n++) {
        CLEANUP(trial_destroy) struct trial trial;
        start_trial(&trial, n, n / 2 < N_FORMATS ? n / 2 : ANY_QUANTISED);
        trial.lengths[0] = 20;
        reduce_to_matmul(&trial, n % 2 ? 300 : 512, n % 2 || n / 2 >= N_FORMATS);
        assert_cpu_agrees(&trial, WEIGHTS_NATIVE, 5e-6F);
    }
}

/* Sums in 16 bits are fullest when every code and every activation is at an end of its range. */
static void extreme_codes_agree_with_ref_closely(void **state)
{
    enum { WIDTH = QUANT_BLOCK_MAX };
    for (int format = FORMAT_Q8_0; format < N_FORMATS; format++) {
        CLEANUP(trial_destroy) struct trial trial;
        start_trial(&trial, 0, format);
        trial.lengths[0] = 20;
        reduce_to_matmul(&trial, WIDTH, false);
        const struct tensor *matrix = trial.program.ops[2].weight;
        struct block_shape shape = format_shape(format);
        int start = format == FORMAT_Q6_K ? 0 : 2 + 2 * shape.has_min;
        int end = shape.block_bytes - (format == FORMAT_Q6_K ? 18 : 0);
        static const uint8_t fillers[] = {0, 0x7f, 0x80, 0xff};
        for (int i = 0; i < N_VOCAB * WIDTH / shape.block; i++)
            memset((char *)matrix->data + i * shape.block_bytes + start,
                   fillers[i * shape.block / WIDTH % 4], end - start);

        trial.format = FORMAT_F32;
        trial.program.ops[0].weight = trial_make_tensor(&trial, "", N_VOCAB, WIDTH);
        for (int i = 0; i < N_VOCAB * WIDTH; i++)
            ((float *)trial.program.ops[0].weight->data)[i] = i / WIDTH % 2 ? 0.02F : -0.02F;
        assert_cpu_agrees(&trial, WEIGHTS_NATIVE, 5e-6F);
    }
}

/* Adds embeddings that are uniform in [-2, 2). */
static int add_embedding(struct trial *trial, int width)
{
    const struct tensor *table = trial_make_tensor(trial, "", N_VOCAB, width);
    for (int i = 0; i < N_VOCAB * width; i++)
        ((float *)table->data)[i] *= sqrtf((float)width);
    return ADD(trial, OP_EMBED, .weight = table);
}

/* Keys and values start from the same bits, so both back ends store the same codes. */
static void lone_attention_agrees_with_ref_closely(void **state)
{
    static const struct layer_shape shapes[] = {{7, 1, 2},  {4, 2, 10},  {3, 3, 34}, {6, 2, 64},
                                                {5, 1, 80}, {2, 2, 254}, {2, 1, 256}};
    for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
        CLEANUP(trial_destroy) struct trial trial;
        start_trial(&trial, i, FORMAT_F32);
        struct program *program = &trial.program;
        struct layer_shape shape = program->layers[0] = shapes[i];
        program->n_ops = 0;
        program->n_layers = 1;
        int width = shape.n_heads * shape.head_dim, queries = add_embedding(&trial, width);
        int keys = add_embedding(&trial, shape.n_kv_heads * shape.head_dim);
        int values = add_embedding(&trial, shape.n_kv_heads * shape.head_dim);
        ADD(&trial, OP_KV_STORE, .in = keys, .in2 = values);
        int x = ADD(&trial, OP_ATTENTION, .in = queries,
                    .attributes.factor = 1 / sqrtf((float)shape.head_dim));
        x = ADD(&trial, OP_SELECT, .in = x);
        x = ADD(&trial, OP_MATMUL, .in = x,
                .weight = trial_make_tensor(&trial, "", N_VOCAB, width));
        ADD(&trial, OP_SAMPLE, .in = x);
        if (is_brief && shape.head_dim == 10)
            trial.lengths[0] = SEGMENT_TOKENS + 1;
        for (trial.kv_type = KV_F16; trial.kv_type <= KV_NVFP4; trial.kv_type++)
            assert_cpu_agrees(&trial, false, 1e-5F);
    }
}

static void bits_depend_on_neither_chunks_nor_threads(void **state)
{
    static const int chunks[] = {1, 3, 14};
    static results expected, got;
    for (int n = 0; n < 6 * N_KV_TYPES; n++) {
        CLEANUP(trial_destroy) struct trial trial;
        int seed = n / N_KV_TYPES;
        start_trial(&trial, seed, seed == 2 || seed == 4 ? ANY_QUANTISED : ANY_FORMAT);
        trial.kv_type = n % N_KV_TYPES;
        for (const char **isa = isas; *isa; isa++) {
            trial_run(&trial, &backend_cpu, *isa, seed % 2, 1, N_ROWS_MAX, expected);
            for (int i = 0; i < 3; i++) {
                if (trial.kv_type != KV_F16 && i != n % 3)
                    continue; /* The smaller types take turns, to save time. */
                trial_run(&trial, &backend_cpu, *isa, seed % 2, i + 2, chunks[i], got);
                assert_memory_equal(expected, got, sizeof got);
            }
        }
    }
}

static void what_a_page_held_before_does_not_matter(void **state)
{
    static results expected, got;
    CLEANUP(trial_destroy) struct trial trial;
    start_trial(&trial, 3, ANY_FORMAT);
    struct trial poisoned = trial;
    for (int s = 0; s < N_SEQS; s++) {
        poisoned.tokens[s][0] = N_VOCAB - 1;
        poisoned.lengths[s] = is_brief ? 2 * PAGE_TOKENS : LENGTH_MAX;
    }
    for (const char **isa = isas; *isa; isa++) {
        for (int n = 0; n <= N_KV_TYPES; n++) {
            bool quantise = n == N_KV_TYPES;
            trial.kv_type = n % N_KV_TYPES;
            trial_run(&trial, &backend_cpu, *isa, quantise, 2, 9, expected);
            CLEANUP(backend_closep)
            struct backend *backend = trial_open(&trial, &backend_cpu, *isa, quantise, 2);
            trial_run_chunks(&poisoned, backend, N_ROWS_MAX, got);
            assert_int_equal(got[1][poisoned.lengths[1] - 1].token, TOKEN_NOT_FINITE);
            memset(got, 0, sizeof got);
            trial_run_chunks(&trial, backend, 9, got);
            assert_memory_equal(expected, got, sizeof got);
        }
    }
}

/* Runs a stretch of the first sequence, and scores the token that follows each row. */
static void score(struct trial *trial, struct backend *backend, const int32_t *pages, int position,
                  struct sampled_token out[N_SCORED])
{
    int32_t *tokens = trial->tokens[0] + position;
    struct batch_seq seq = {0, N_SCORED, position, pages};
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

static void assert_pages_move(struct trial *trial, const struct backend_class *class,
                              const char *isa)
{
    static const int32_t original[] = {0, 1, 2}, forked[] = {0, 3, 4}, moved[] = {7, 5, 6};
    struct sampled_token expected[N_SCORED], got[N_SCORED];
    CLEANUP(backend_closep) struct backend *first = trial_open(trial, class, isa, false, 1);
    CLEANUP(backend_closep) struct backend *second = trial_open(trial, class, isa, false, 2);
    score(trial, first, original, 0, got);

    class->copy_page(first, original[1], forked[1]);
    struct backend_config config = {.kv_type = trial->kv_type, .isa = isa};
    void *bytes = xmalloc(class->measure(&trial->program, &config).page_bytes);
    for (int i = 0; i < 2; i++)
        assert_true(class->read_page(first, original[i], bytes) &&
                    class->write_page(second, moved[i], bytes));
    free(bytes);

    score(trial, first, original, N_SCORED, expected);
    class->release_page(first, original[1]);
    score(trial, first, forked, N_SCORED, got);
    assert_memory_equal(expected, got, sizeof got);
    score(trial, second, moved, N_SCORED, got);
    assert_memory_equal(expected, got, sizeof got);
}

static void a_sequence_goes_on_from_copies_of_its_pages(void **state)
{
    for (int seed = 0; seed < 6; seed++) {
        CLEANUP(trial_destroy) struct trial trial;
        start_trial(&trial, seed, ANY_FORMAT);
        for (trial.kv_type = KV_F16; trial.kv_type <= KV_NVFP4; trial.kv_type++) {
            assert_pages_move(&trial, &backend_ref, NULL);
            for (const char **isa = isas; *isa; isa++)
                assert_pages_move(&trial, &backend_cpu, *isa);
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

/* With an argument, for test_isas.py: that instruction set alone, and briefly, as it is emulated.
 */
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
        cmocka_unit_test(lone_matmuls_agree_with_ref_closely),
        cmocka_unit_test(quantised_matmuls_agree_with_ref_closely),
        cmocka_unit_test(extreme_codes_agree_with_ref_closely),
        cmocka_unit_test(lone_attention_agrees_with_ref_closely),
        cmocka_unit_test(bits_depend_on_neither_chunks_nor_threads),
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
