/*
 * The operations with recurrent state. This file is built twice: for `ref` and `cpu`, and with
 * EMULATED for `cuda` under the SIMT emulator.
 *
 * Each sequence first runs alone, a token at a time, which records its results and a checksum of
 * its state at every position. Any other way of running it must then give the same bits.
 */
#include "common/base/alloc.h"
#include "common/base/checksum.h"
#include "kernels/cpu/loops.h"
#include "kernels/ir/state_layout.h"
#include "tests/support/random_program.h"

enum { KEPT_MAX = 19, ROWS_MAX = KEPT_MAX + DRAFT_LOG_ROWS };

struct sequence {
    int position, n_replay;
    int current; /* which of its two sets of state pages is in use, or -1 before the first step */
    int32_t state[2][STATE_PAGES_MAX], log[STATE_PAGES_MAX];
    struct checksum states[HYBRID_LENGTH + 1]; /* [position] */
};

struct run {
    struct random_model *model;
    struct backend *backend;
    struct cache_layout layout;
    struct sequence seqs[N_SEQS];
    results expected;
    bool is_recording;
    uint8_t *page;
};

/* What one sequence does in a step. */
struct move {
    bool runs, snapshots; /* A snapshot leaves the old state, and writes new pages. */
    int n_kept, n_draft, n_accepted;
};

static struct checksum checksum_of(struct run *run, const int32_t *pages)
{
    struct checksum sum = {0};
    for (int i = 0; i < run->layout.n_state_pages; i++) {
        assert_true(run->backend->class->read_page(run->backend, pages[i], run->page));
        sum = checksum_extend(sum, run->page, run->layout.page_bytes);
    }
    return sum;
}

/* As if another request had used the pages. A byte that survives will change the checksum. */
static void soil(struct run *run, const int32_t *pages)
{
    memset(run->page, 1 + (int)random_below(&run->model->random, 255), run->layout.page_bytes);
    for (int i = 0; i < run->layout.n_state_pages; i++)
        assert_true(run->backend->class->write_page(run->backend, pages[i], run->page));
}

static void add_sequence(struct run *run, int s, struct move move, struct batch *batch)
{
    struct sequence *it = &run->seqs[s];
    const int32_t *state_in = it->current < 0 ? NULL : it->state[it->current];
    if (!state_in || move.snapshots) {
        it->current = !it->current;
        soil(run, it->state[it->current]);
    }
    struct batch_seq *seq = &batch->seqs[batch->n_seqs++];
    *seq =
        random_model_seq(run->model, s, batch->n_tokens, move.n_kept + move.n_draft, it->position);
    seq->state_in = state_in;
    seq->state_out = it->state[it->current];
    seq->draft_log = move.n_draft || it->n_replay ? it->log : NULL;
    seq->n_draft = move.n_draft;
    seq->n_replay = it->n_replay;

    for (int i = 0; i < seq->n_rows; i++) {
        int32_t token = run->model->tokens[s][it->position + i];
        bool is_rejected = i >= move.n_kept + move.n_accepted;
        batch->outputs[batch->n_outputs++] = (struct batch_output){
            .row = batch->n_tokens, .sampling = {.repeat_penalty = 1, .logprobs = true}};
        batch->tokens[batch->n_tokens++] = is_rejected ? (token + 1) % (N_VOCAB - 1) : token;
    }
}

static void assert_state(struct run *run, const int32_t *pages, const struct checksum *expected)
{
    struct checksum got = checksum_of(run, pages);
    assert_memory_equal(&got, expected, sizeof got);
}

static void check_sequence(struct run *run, int s, struct move move, const struct batch_seq *seq,
                           const struct sampled_token *sampled)
{
    struct sequence *it = &run->seqs[s];
    if (run->is_recording)
        it->states[it->position + move.n_kept] = checksum_of(run, seq->state_out);
    assert_state(run, seq->state_out, &it->states[it->position + move.n_kept]);
    if (seq->state_in && move.snapshots)
        assert_state(run, seq->state_in, &it->states[it->position - it->n_replay]);

    for (int i = 0; i < move.n_kept + move.n_accepted; i++) {
        struct sampled_token *expected = &run->expected[s][it->position++];
        if (run->is_recording)
            *expected = sampled[seq->first_row + i];
        assert_memory_equal(&sampled[seq->first_row + i], expected,
                            offsetof(struct sampled_token, top));
    }
    it->n_replay = move.n_accepted;
}

static void step(struct run *run, const struct move moves[N_SEQS])
{
    int32_t tokens[N_SEQS * ROWS_MAX];
    struct batch_seq seqs[N_SEQS];
    struct batch_output outputs[ARRAY_SIZE(tokens)];
    struct sampled_token sampled[ARRAY_SIZE(tokens)];
    struct batch batch = {tokens, seqs, outputs, .n_tokens = 0};
    for (int s = 0; s < N_SEQS; s++)
        if (moves[s].runs)
            add_sequence(run, s, moves[s], &batch);

    struct error error;
    run->backend->class->submit(run->backend, &batch);
    assert_int_equal(run->backend->class->collect(run->backend, sampled, &error), 0);
    for (int s = 0, i = 0; s < N_SEQS; s++)
        if (moves[s].runs)
            check_sequence(run, s, moves[s], &seqs[i++], sampled);
}

static void step_alone(struct run *run, int s, struct move move)
{
    struct move moves[N_SEQS] = {0};
    moves[s] = move;
    moves[s].runs = true;
    step(run, moves);
}

/* Opens a back end, and starts every sequence afresh. No list of pages is in order. */
static void restart(struct run *run, const struct backend_class *class, const char *isa,
                    int n_threads)
{
    backend_close(run->backend);
    run->model->n_spare_pages = N_SEQS * 3 * STATE_PAGES_MAX;
    run->backend = random_model_open(run->model, class, isa, WEIGHTS_NATIVE, n_threads);
    run->layout = run->model->layout;
    assert_in_range(run->layout.n_state_pages, 2, STATE_PAGES_MAX);
    assert_in_range(run->layout.n_draft_pages, 1, STATE_PAGES_MAX);
    run->page = xreallocarray(run->page, run->layout.page_bytes, 1);

    int page = run->model->n_pages;
    for (struct sequence *it = run->seqs; it < run->seqs + N_SEQS; it++) {
        it->position = it->n_replay = 0;
        it->current = -1;
        for (int i = 0; i < STATE_PAGES_MAX; i++) {
            it->state[0][i] = --page;
            it->state[1][i] = --page;
            it->log[i] = --page;
        }
    }
}

static void record(struct run *run)
{
    run->is_recording = true;
    for (int s = 0; s < N_SEQS; s++)
        for (int i = 0; i <= run->model->lengths[s]; i++)
            step_alone(run, s, (struct move){.snapshots = true, .n_kept = i > 0});
    run->is_recording = false;
}

/* Every step but the first both replays from the log and writes to it. */
static void accept_every_count(struct run *run)
{
    for (int n = 0; n <= DRAFT_LOG_ROWS; n++)
        step_alone(run, 0, (struct move){.n_kept = 1, .n_draft = DRAFT_LOG_ROWS, .n_accepted = n});
    step_alone(run, 0, (struct move){.snapshots = true});
}

static void run_at_random(struct run *run)
{
    uint64_t *random = &run->model->random;
    for (bool any = true; any;) {
        struct move moves[N_SEQS] = {0};
        any = false;
        for (int s = 0; s < N_SEQS; s++) {
            int n_left = run->model->lengths[s] - run->seqs[s].position;
            struct move *move = &moves[s];
            any |= move->runs = n_left > 0 || run->seqs[s].n_replay > 0;
            move->snapshots = random_below(random, 2);
            int n_most = random_below(random, 3) ? 2 : KEPT_MAX;
            move->n_kept = (int)random_below(random, MIN(n_most, n_left) + 1);
            if (random_below(random, 2))
                move->n_draft = 1 + (int)random_below(random, DRAFT_LOG_ROWS);
            move->n_accepted =
                (int)random_below(random, MIN(move->n_draft, n_left - move->n_kept) + 1);
        }
        if (any)
            step(run, moves);
    }
}

/* The weights are quantised, since only those are batch-invariant on every back end. */
static void assert_exact(const struct backend_class *class, const char *isa, int n_random_runs)
{
    for (int shape = 0; shape < N_HYBRID_SHAPES; shape++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_model_init_hybrid(&model, shape, FORMAT_Q8_0);
        CLEANUP(freep) struct run *run = xcalloc(1, sizeof *run);
        run->model = &model;
        restart(run, class, isa, 1);
        record(run);
        restart(run, class, isa, 2);
        accept_every_count(run);
        for (int i = 0; i < n_random_runs; i++) {
            model.unfused = i % 2;
            restart(run, class, isa, 1 + i % 3);
            run_at_random(run);
        }
        backend_close(run->backend);
        free(run->page);
    }
}

static void assert_agrees(const struct backend_class *class, const char *isa, float tolerance)
{
    static results expected, got;
    for (int shape = 0; shape < N_HYBRID_SHAPES; shape++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_model_init_hybrid(&model, shape, FORMAT_F16);
        random_model_run(&model, &backend_ref, NULL, WEIGHTS_NATIVE, 1, N_ROWS_MAX, expected);
        random_model_run(&model, class, isa, WEIGHTS_NATIVE, 2, N_ROWS_MAX, got);
        float distance = results_distance(&model, got, expected);
        if (distance > tolerance)
            fail_msg("shape %d differs by %g", shape, distance);
    }
}

#ifdef EMULATED

static void cuda_is_exact_and_agrees_with_ref(void **state)
{
    assert_exact(&backend_cuda, NULL, 2);
    assert_agrees(&backend_cuda, NULL, 5e-3F); /* It rounds each matmul's input to f16. */
}

static const struct CMUnitTest tests[] = {cmocka_unit_test(cuda_is_exact_and_agrees_with_ref)};

#else

static void ref_is_exact(void **state)
{
    assert_exact(&backend_ref, NULL, 4);
}

static void cpu_is_exact_and_agrees_with_ref(void **state)
{
    static const char *const isas[] = {"portable", "avx2", "avx512", "neon"};
    for (size_t i = 0; i < ARRAY_SIZE(isas); i++) {
        const struct loops *loops;
        struct error error;
        if (loops_choose(isas[i], &loops, &error) < 0)
            continue;
        assert_exact(&backend_cpu, isas[i], 12);
        assert_agrees(&backend_cpu, isas[i], 1e-3F);
    }
}

#define ASSERT_REFUSED(op_kind, change, words)                   \
    do {                                                         \
        CLEANUP(random_model_destroy) struct random_model model; \
        random_model_init_hybrid(&model, 0, FORMAT_F16);         \
        struct op *op = model.program.ops;                       \
        while (op->kind != (op_kind))                            \
            op++;                                                \
        (change);                                                \
        struct error error;                                      \
        assert_true(program_check(&model.program, &error) < 0);  \
        assert_non_null(strstr(error.message, words));           \
    } while (0)

static void the_checker_refuses_what_the_kernels_cannot_run(void **state)
{
    ASSERT_REFUSED(OP_CONV, op->weight = model.program.ops[op->in].weight, "too many taps");
    ASSERT_REFUSED(OP_DELTA, op->in3 = op->in, "differ in shape");
    ASSERT_REFUSED(OP_DELTA, op->bias = NULL, "lacks a rate or a bias");
    ASSERT_REFUSED(OP_DELTA, op->attributes.delta.n_key_heads = 3, "such heads");
    ASSERT_REFUSED(OP_DELTA, op->attributes.delta.key_dim = 2 * DELTA_KEY_DIM_MAX, "such heads");
    ASSERT_REFUSED(OP_DELTA, op->attributes.delta.key_dim += 4, "does not have its heads");
    ASSERT_REFUSED(OP_DELTA, op->attributes.epsilon = 0, "epsilon");
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(the_checker_refuses_what_the_kernels_cannot_run),
    cmocka_unit_test(ref_is_exact),
    cmocka_unit_test(cpu_is_exact_and_agrees_with_ref),
};

#endif

int main(void)
{
    return cmocka_run_group_tests(tests, NULL, NULL);
}
