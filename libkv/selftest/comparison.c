#include "libkv/selftest/comparison.h"

#include <assert.h>
#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/bits.h"
#include "common/base/random.h"
#include "kernels/ir/token_counts.h"
#include "libkv/selftest/one_table.h"

enum {
    N_SEQS = 19,
    N_PROMPTED_SEQS = 5, /* those that have prompts */
    CHUNK = 75,          /* rows of the long prompt in a step; not a whole number of pages */
    DRAFT_ROWS = 4,
    N_ROWS_MAX = 80,
    N_MASKS = 8,
    MOVED_SEQ = 3, /* It has a full page and a partial one. */
    SEQ_PAGES = DIV_UP(COMPARISON_PROMPT_MAX + 32, PAGE_TOKENS),
    STATE_PAGES = 16, /* the most that a test model's state, or its draft log, may take */
};

/* How many rows each sequence has in a batch. Sequence 0 is the long one. */
typedef int step[N_SEQS];

static const step short_prompts[] = {{0, 1}, {0, 0, 3}, {0, 1, 9, 18, 2}};

/* The sizes of the decode batches. Some recur, so that a graph is replayed more than once. */
static const int decodes[] = {1, 1, 3, 3, N_SEQS, N_SEQS, 7, 2, 13, 1};

/* Decodes with speculative drafts. With recurrent state, the next step replays the drafts. */
static const step drafts = {DRAFT_ROWS, 1, 2};

struct run {
    const struct comparison *comparison;
    const struct backend_config *config;
    struct backend *subject, *ref;
    int32_t history[N_SEQS][SEQ_PAGES * PAGE_TOKENS], block_tables[N_SEQS][SEQ_PAGES];
    int lengths[N_SEQS];

    /* The pages of each sequence's recurrent state, and of its draft log. */
    int n_state_pages, n_replay[N_SEQS];
    int32_t states[N_SEQS][STATE_PAGES], draft_logs[N_SEQS][STATE_PAGES];

    struct batch batch;
    int32_t tokens[N_ROWS_MAX];
    struct batch_seq seqs[N_SEQS];
    struct batch_output outputs[N_ROWS_MAX];
    struct token_counts counts[N_ROWS_MAX];   /* of each output */
    enum comparison_phase phases[N_ROWS_MAX]; /* of each output */

    uint32_t *masks; /* N_MASKS overlapping masks, each a word after the last; or NULL */

    int n_pages, n_outputs, n_other_tokens;
    float worst;
};

static struct sampling next_sampling(struct run *run)
{
    const struct comparison *comparison = run->comparison;
    struct sampling sampling = SAMPLING_NEUTRAL;
    sampling.temperature = 0;
    if (comparison->n_samplings > 0)
        sampling = comparison->samplings[run->n_outputs % comparison->n_samplings];
    sampling.seed = random_mix(++run->n_outputs);
    sampling.logprobs = true;
    return sampling;
}

/* Pairs are swapped, so that no sequence's pages are in order. */
static int new_page(struct run *run)
{
    return run->n_pages++ ^ 1;
}

static void add_state(struct run *run, int seq, struct batch_seq *rows)
{
    for (int i = 0; rows->position == 0 && i < run->n_state_pages; i++) {
        run->states[seq][i] = new_page(run);
        run->draft_logs[seq][i] = new_page(run);
    }
    rows->state_in = rows->position > 0 ? run->states[seq] : NULL;
    rows->state_out = run->states[seq];
    rows->draft_log = run->draft_logs[seq];
    rows->n_replay = run->n_replay[seq];
    rows->n_draft = run->n_replay[seq] = rows->n_rows <= DRAFT_ROWS ? rows->n_rows - 1 : 0;
}

static void add_rows(struct run *run, int seq, int n_rows)
{
    const struct program *program = run->comparison->program;
    struct batch *batch = &run->batch;
    run->seqs[batch->n_seqs++] = (struct batch_seq){batch->n_tokens, n_rows, run->lengths[seq],
                                                    .block_tables = {run->block_tables[seq]}};
    if (run->n_state_pages > 0)
        add_state(run, seq, &run->seqs[batch->n_seqs - 1]);
    for (int n_left = n_rows - 1; n_left >= 0; n_left--) {
        int position = run->lengths[seq]++, row = batch->n_tokens++;
        if (position % PAGE_TOKENS == 0)
            run->block_tables[seq][position / PAGE_TOKENS] = new_page(run);
        run->tokens[row] = run->history[seq][position] =
            (int32_t)(random_at(seq, position) % program->vocab_size);
        if (n_left % 3 == 1)
            continue; /* Some rows have no output, so that selecting matters. */
        run->phases[batch->n_outputs] =
            n_rows > DRAFT_ROWS ? COMPARISON_PREFILL : COMPARISON_DECODE;
        run->outputs[batch->n_outputs++] = (struct batch_output){
            .row = row,
            .sampling = next_sampling(run),
            .history = run->history[seq],
            .n_history = position + 1,
            .n_prompt = position / 3,
            .score = run->comparison->scores && position % 4 == 2 ? &run->history[seq][position - 1]
                                                                  : NULL,
            .mask = run->masks && position % 3 ? run->masks + position % N_MASKS : NULL,
        };
    }
}

/*
 * Rounding may decide a near tie either way. So a negative presence penalty makes `ref` prefer the
 * subject's token by the tolerance, and `ref` picks another only if that is clearly better.
 */
static void prefer_token(struct batch_output *output, const struct sampled_token *sampled,
                         float tolerance)
{
    output->sampling.presence_penalty = -tolerance;
    output->history = &sampled->token;
    output->n_history = sampled->token >= 0;
    output->n_prompt = 0;
}

/* Top logprobs are compared without their tokens, since near ties may come in either order. */
static void compare_output(struct run *run, struct sampled_token got, struct sampled_token expected,
                           int n_top)
{
    float difference = fabsf(got.logprob - expected.logprob);
    for (int i = 0; i < n_top; i++) {
        float top_logprob = fabsf(got.top[i].logprob - expected.top[i].logprob);
        difference = isnan(top_logprob) || top_logprob > difference ? top_logprob : difference;
    }
    if (got.token == expected.token)
        run->worst = fmaxf(run->worst, isnan(difference) ? INFINITY : difference);
    else if (run->comparison->n_samplings > 0 && got.token >= 0)
        run->n_other_tokens++; /* A draw may fall on the boundary between two tokens. */
    else
        run->worst = INFINITY;
}

static int compute(struct backend *backend, const struct batch *batch,
                   struct sampled_token *sampled, struct error *error)
{
    backend->class->submit(backend, batch);
    return backend->class->collect(backend, sampled, error);
}

/* Some counts stop a few tokens short of their history, as those of a draft's rows do. */
static void count_tokens(struct run *run)
{
    for (int i = 0; i < run->batch.n_outputs; i++) {
        struct batch_output *output = &run->outputs[i];
        output->counts = &run->counts[i];
        token_counts_update(&run->counts[i], output, MAX(output->n_history - i % DRAFT_ROWS, 0),
                            run->comparison->program->vocab_size);
    }
}

static int run_step(struct run *run, const step rows, struct error *error)
{
    const struct comparison *comparison = run->comparison;
    run->batch = (struct batch){run->tokens, run->seqs, run->outputs, .n_tokens = 0};
    for (int seq = 0; seq < N_SEQS; seq++)
        if (rows[seq] > 0)
            add_rows(run, seq, rows[seq]);

    struct sampled_token got[N_ROWS_MAX], expected[N_ROWS_MAX];
    count_tokens(run);
    int r = compute(run->subject, &run->batch, got, error);
    for (int i = 0; i < run->batch.n_outputs; i++)
        token_counts_destroy(&run->counts[i]);
    if (r < 0)
        return r;
    for (int i = 0; comparison->n_samplings == 0 && i < run->batch.n_outputs; i++)
        prefer_token(&run->outputs[i], &got[i], comparison->tolerance);
    r = compute(run->ref, &run->batch, expected, error);
    for (int i = 0; r >= 0 && i < run->batch.n_outputs; i++)
        if (comparison->compared == COMPARISON_BOTH || comparison->compared == run->phases[i])
            compare_output(run, got[i], expected[i], run->outputs[i].sampling.n_top);
    return r;
}

static bool move_page(const struct run *run, struct backend *backend, int from, int via, int to)
{
    const struct backend_class *class = backend->class;
    CLEANUP(freep)
    void *bytes = xmalloc(class->measure(run->comparison->program, run->config).layout.page_bytes);
    class->copy_page(backend, from, via);
    return class->read_page(backend, via, bytes) && class->write_page(backend, to, bytes);
}

static int move_pages(struct run *run, struct error *error)
{
    for (int i = 0; i < DIV_UP(run->lengths[MOVED_SEQ], PAGE_TOKENS); i++) {
        int32_t *page = &run->block_tables[MOVED_SEQ][i], via = new_page(run), to = new_page(run);
        if (!move_page(run, run->subject, *page, via, to) ||
            !move_page(run, run->ref, *page, via, to))
            return error_set(error, ENOTRECOVERABLE, "a page could not be moved");
        *page = to;
    }
    return 0;
}

static int run_steps(struct run *run, struct error *error)
{
    int r = 0, n_left;
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(short_prompts); i++)
        r = run_step(run, short_prompts[i], error);
    if (r >= 0 && run->comparison->transfers)
        r = move_pages(run, error);
    while (r >= 0 && (n_left = run->comparison->n_prompt - run->lengths[0]) > 0)
        r = run_step(run, (step){MIN(n_left, CHUNK), 1}, error);
    if (run->comparison->prefill_only)
        return r;
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(decodes); i++) {
        step rows = {0};
        for (int seq = 0; seq < decodes[i]; seq++)
            rows[seq] = 1;
        r = run_step(run, rows, error);
    }
    for (int i = 0; r >= 0 && i < (run->n_state_pages > 0 ? 2 : 1); i++)
        r = run_step(run, drafts, error);
    return r;
}

/* Enough for a sequence's recurrent state, and for its draft log. */
static int count_state_pages(const struct comparison *comparison, const struct backend_class *class,
                             const struct backend_config *config)
{
    struct cache_layout layout = class->measure(comparison->program, config).layout;
    return MAX(layout.n_state_pages, layout.n_draft_pages);
}

int comparison_run(const struct comparison *comparison, const struct backend_class *class,
                   const struct backend_config *config, float *difference, struct error *error)
{
    struct backend_config sized = *config;
    sized.max_tokens = sized.max_outputs = N_ROWS_MAX;
    sized.max_seqs = comparison->prefill_only ? N_PROMPTED_SEQS : N_SEQS;
    sized.context = SEQ_PAGES * PAGE_TOKENS;
    int n_state_pages = MAX(count_state_pages(comparison, class, &sized),
                            count_state_pages(comparison, &backend_ref, &sized));
    assert(n_state_pages <= STATE_PAGES);
    sized.n_pages = SEQ_PAGES + 2 * N_SEQS + 2 * n_state_pages * sized.max_seqs;

    CLEANUP(backend_closep) struct backend *subject = NULL;
    CLEANUP(backend_closep) struct backend *ref = NULL;
    int r = one_table_open(class, comparison->program, &sized, &subject, error);
    if (r >= 0)
        r = one_table_open(&backend_ref, comparison->program, &sized, &ref, error);
    if (r < 0)
        return r;

    CLEANUP(freep) struct run *run = xcalloc(1, sizeof *run);
    run->comparison = comparison;
    run->config = &sized;
    run->subject = subject;
    run->ref = ref;
    run->n_state_pages = n_state_pages;
    int n_words = bits_n_words(comparison->program->vocab_size) + N_MASKS;
    CLEANUP(freep) uint32_t *masks = xcalloc(n_words, sizeof *masks);
    for (int i = 0; i < n_words; i++)
        masks[i] = (uint32_t)(random_at(0, i) & random_at(1, i));
    run->masks = comparison->masks ? masks : NULL;
    r = run_steps(run, error);
    *difference = fmaxf(run->worst, (float)run->n_other_tokens / (float)run->n_outputs);
    return r;
}
