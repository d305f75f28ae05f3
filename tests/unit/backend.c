/* The cpu back end, with each instruction set, against ref and against itself, on random shapes. */
#include <stdio.h>

#include "base/alloc.h"
#include "kernels/backend.h"
#include "kernels/cpu/loops.h"
#include "model/llama.h"
#include "tests/support/unit.h"

enum {
    N_SEQS = 3,
    LENGTH_MAX = 304,
    SEQ_PAGES = LENGTH_MAX / PAGE_TOKENS,
    N_VOCAB = 71,
    N_ROWS_MAX = 40
};

struct trial {
    uint64_t random;
    struct tensor tensors[64];
    int n_tensors;
    struct program program;
    int lengths[N_SEQS];
    int32_t tokens[N_SEQS][LENGTH_MAX], pages[N_SEQS][SEQ_PAGES];
};

typedef struct choice results[N_SEQS][LENGTH_MAX];

static bool has_tensor(const void *context, const char *name)
{
    return false;
}

/* Each tensor has a format of its own. The last token's embedding is NaN. */
static int make_tensor(const void *context, const char *name, int n_rows, int n_columns,
                       const struct tensor **out, struct error *error)
{
    struct trial *trial = (struct trial *)context;
    enum format format = random_below(&trial->random, 3);
    char *data = xcalloc((size_t)n_rows * n_columns, format_size(format));
    for (int i = 0; i < n_rows * n_columns; i++) {
        float value =
            random_signed(&trial->random) * (n_rows > 1 ? 2 / sqrtf((float)n_columns) : 1);
        if (strstr(name, "embed") && i / n_columns == N_VOCAB - 1)
            value = NAN;
        uint16_t half = format == FORMAT_F16 ? f16_from_f32(value) : f32_to_bits(value) >> 16;
        memcpy(data + i * format_size(format), format == FORMAT_F32 ? (void *)&value : &half,
               format_size(format));
    }
    trial->tensors[trial->n_tensors] = (struct tensor){data, format, n_rows, n_columns, false};
    *out = &trial->tensors[trial->n_tensors++];
    return 0;
}

static void trial_init(struct trial *trial, uint64_t seed)
{
    static const int head_dims[] = {2, 10, 16, 34, 64, 80};
    *trial = (struct trial){.random = seed << 32};
    uint64_t *random = &trial->random;
    struct config config = {.n_layers = 2,
                            .n_vocab = N_VOCAB,
                            .norm_epsilon = 1e-5F,
                            .rope = {.theta = 1e4, .factor = 1}};
    config.width = 5 + (int)random_below(random, 70);
    config.mlp_width = 1 + (int)random_below(random, 100);
    config.attention.n_kv_heads = 1 + (int)random_below(random, 2);
    config.attention.n_heads = config.attention.n_kv_heads * (1 + (int)(seed * 3 % 7));
    config.attention.head_dim = head_dims[seed % ARRAY_SIZE(head_dims)];
    config.qkv_bias = config.output_bias = config.mlp_bias = seed % 2;
    config.qk_norm = seed % 3 == 0;
    struct tensor_source source = {has_tensor, make_tensor, trial};
    struct error error;
    assert_int_equal(llama_build(&config, &source, N_VOCAB - 2, &trial->program, &error), 0);

    for (int s = 0; s < N_SEQS; s++) {
        trial->lengths[s] = s ? 1 + (int)random_below(random, 50) : LENGTH_MAX - (int)seed;
        for (int i = 0; i < LENGTH_MAX; i++)
            trial->tokens[s][i] = (int32_t)random_below(random, N_VOCAB - 1);
        for (int i = 0; i < SEQ_PAGES; i++)
            trial->pages[s][i] = (SEQ_PAGES - 1 - i) * N_SEQS + s;
    }
}

static void trial_destroy(struct trial *trial)
{
    program_free(&trial->program);
    for (int i = 0; i < trial->n_tensors; i++)
        free((void *)trial->tensors[i].data);
}

/* Runs all the sequences in random chunks of up to `chunk`, with an output after every token. */
static void run_chunks(struct trial *trial, struct backend *backend, int chunk, results out)
{
    int done[N_SEQS] = {0};
    for (;;) {
        int32_t tokens[N_SEQS * N_ROWS_MAX];
        struct batch_seq seqs[N_SEQS];
        struct batch_output outputs[ARRAY_SIZE(tokens)];
        struct choice choices[ARRAY_SIZE(tokens)], *places[ARRAY_SIZE(tokens)] = {0};
        struct batch batch = {tokens, seqs, outputs, .n_tokens = 0};
        for (int s = 0; s < N_SEQS; s++) {
            int n = 1 + (int)random_below(&trial->random, chunk);
            if ((n = MIN(n, trial->lengths[s] - done[s])) > 0)
                seqs[batch.n_seqs++] =
                    (struct batch_seq){batch.n_tokens, n, done[s], trial->pages[s]};
            for (; n > 0; n--) {
                int row = batch.n_tokens++;
                tokens[row] = trial->tokens[s][done[s]];
                places[row] = &out[s][done[s]++];
                outputs[batch.n_outputs++] = (struct batch_output){
                    .row = row, .sampling = {.repeat_penalty = 1, .logprobs = true}};
            }
        }
        if (batch.n_tokens == 0)
            return;
        struct error error;
        backend->class->submit(backend, &batch);
        assert_int_equal(backend->class->collect(backend, choices, &error), 0);
        for (int row = 0; row < batch.n_outputs && places[row]; row++)
            *places[row] = choices[row];
    }
}

static struct backend *open_backend(struct trial *trial, const struct backend_class *class,
                                    const char *isa, bool quantise, int n_threads)
{
    struct backend_config config = {quantise,   isa,
                                    n_threads,  N_SEQS * N_ROWS_MAX,
                                    N_SEQS,     N_SEQS * N_ROWS_MAX,
                                    LENGTH_MAX, N_SEQS * SEQ_PAGES};
    struct backend *backend = NULL;
    struct error error;
    assert_int_equal(class->open(&trial->program, &config, &backend, &error), 0);
    return backend;
}

static void run(struct trial *trial, const struct backend_class *class, const char *isa,
                bool quantise, int n_threads, int chunk, results out)
{
    CLEANUP(backend_closep)
    struct backend *backend = open_backend(trial, class, isa, quantise, n_threads);
    memset(out, 0, sizeof(results));
    run_chunks(trial, backend, chunk, out);
}

/* The instruction sets that this machine runs, then NULL. */
static const char *isas[4];

static void assert_cpu_agrees(struct trial *trial, bool quantise, float tolerance)
{
    static results expected, got;
    run(trial, &backend_ref, NULL, quantise, 1, N_ROWS_MAX, expected);
    for (const char **isa = isas; *isa; isa++) {
        run(trial, &backend_cpu, *isa, quantise, 2, N_ROWS_MAX, got);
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
        trial_init(&trial, seed);
        assert_cpu_agrees(&trial, seed >= 6, seed >= 6 ? 5e-2F : 2e-4F);
    }
}

/* Here both start from the same bits, so that cannot happen. */
static void lone_products_agree_with_ref_closely(void **state)
{
    for (int seed = 0; seed < 16; seed++) {
        CLEANUP(trial_destroy) struct trial trial;
        trial_init(&trial, seed);
        struct program *program = &trial.program;
        const struct op embed = program->ops[0];
        int width = embed.weight->n_columns, in = program_add_buffer(program, width, true), out[3];
        program->n_ops = 1;
        program_add_op(program, (struct op){OP_SELECT, .in = embed.out, .out = in});
        for (int i = 0; i < 3; i++)
            out[i] = program_add_buffer(program, N_VOCAB, true);
        bool gated = seed & 1;
        for (int i = 0; i <= gated; i++) {
            struct op op = {OP_LINEAR, .in = in, .out = out[i]};
            make_tensor(&trial, "", N_VOCAB, width, &op.weight, NULL);
            make_tensor(&trial, "", 1, N_VOCAB, &op.bias, NULL);
            program_add_op(program, op);
        }
        if (gated)
            program_add_op(program, (struct op){OP_GATE, out[0], out[1], .out = out[2]});
        program_add_op(program, (struct op){OP_SAMPLE, .in = out[gated ? 2 : 0]});
        assert_cpu_agrees(&trial, seed & 2, 5e-6F);
    }
}

static void bits_depend_on_neither_chunks_nor_threads(void **state)
{
    static const int chunks[] = {1, 3, 14};
    static results expected, got;
    for (int seed = 0; seed < 6; seed++) {
        CLEANUP(trial_destroy) struct trial trial;
        trial_init(&trial, seed);
        for (const char **isa = isas; *isa; isa++) {
            run(&trial, &backend_cpu, *isa, seed % 2, 1, N_ROWS_MAX, expected);
            for (int i = 0; i < 3; i++) {
                run(&trial, &backend_cpu, *isa, seed % 2, i + 2, chunks[i], got);
                assert_memory_equal(expected, got, sizeof got);
            }
        }
    }
}

static void what_a_page_held_before_does_not_matter(void **state)
{
    static results expected, got;
    CLEANUP(trial_destroy) struct trial trial;
    trial_init(&trial, 3);
    struct trial poisoned = trial;
    for (int s = 0; s < N_SEQS; s++) {
        poisoned.tokens[s][0] = N_VOCAB - 1;
        poisoned.lengths[s] = LENGTH_MAX;
    }
    for (const char **isa = isas; *isa; isa++) {
        for (int quantise = 0; quantise < 2; quantise++) {
            run(&trial, &backend_cpu, *isa, quantise, 2, 9, expected);
            CLEANUP(backend_closep)
            struct backend *backend = open_backend(&trial, &backend_cpu, *isa, quantise, 2);
            run_chunks(&poisoned, backend, N_ROWS_MAX, got);
            assert_int_equal(got[1][LENGTH_MAX - 1].token, CHOICE_NOT_FINITE);
            memset(got, 0, sizeof got);
            run_chunks(&trial, backend, 9, got);
            assert_memory_equal(expected, got, sizeof got);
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

int main(void)
{
    static const char *const names[] = {"portable", "avx2", "avx512"};
    for (size_t i = 0, n = 0; i < ARRAY_SIZE(names); i++) {
        const struct loops *loops;
        struct error error;
        if (loops_choose(names[i], &loops, &error) >= 0)
            isas[n++] = names[i];
        else
            printf("# %s\n", error.message);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whole_models_agree_with_ref),
        cmocka_unit_test(lone_products_agree_with_ref_closely),
        cmocka_unit_test(bits_depend_on_neither_chunks_nor_threads),
        cmocka_unit_test(what_a_page_held_before_does_not_matter),
        cmocka_unit_test(f16_is_ieee_754),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
