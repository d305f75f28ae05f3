#include "libkv/selftest/invariance.h"

#include "common/base/alloc.h"
#include "common/base/random.h"
#include "kernels/formats/format.h"
#include "libkv/selftest/one_table.h"

enum {
    LENGTH = 560, /* several of attention's segments, and enough for a prefill to be split */
    N_ROWS_MAX = 80,
    N_SEQS = 8, /* more than are used, so that a draft fits in a GPU's graphs */
    SEQ_PAGES = DIV_UP(LENGTH, PAGE_TOKENS),
    OTHER_PAGES = DIV_UP(N_ROWS_MAX, PAGE_TOKENS),
};

/* A batch: the rows of a new sequence, if any, and then those of the one that is checked. */
struct step {
    int n_other_rows, n_rows;
};

/* Each list is repeated to the end of the sequence. */
static const struct step long_chunks[] = {{0, N_ROWS_MAX}};
static const struct step mixture[] = {{0, 1}, {1, 67}, {0, 4}, {30, 1}, {3, 2}, {9, 37}, {0, 23}};

struct run {
    struct backend *backend;
    int32_t tokens[LENGTH + 1];
    int32_t pages[OTHER_PAGES + SEQ_PAGES];
};

/* Scores the token after each of the checked sequence's rows, from `position` on. */
static int run_step(struct run *run, struct step step, int position, float *logprobs,
                    struct error *error)
{
    int32_t tokens[N_ROWS_MAX] = {0};
    struct batch_output outputs[N_ROWS_MAX];
    for (int i = 0; i < step.n_rows; i++) {
        int row = step.n_other_rows + i;
        tokens[row] = run->tokens[position + i];
        outputs[i] = (struct batch_output){row, .score = &run->tokens[position + i + 1]};
    }
    struct batch_seq seqs[] = {
        {0, step.n_other_rows, 0, .block_tables = {run->pages}},
        {step.n_other_rows, step.n_rows, position, .block_tables = {run->pages + OTHER_PAGES}},
    };
    bool alone = step.n_other_rows == 0;
    struct batch batch = {tokens,    seqs + alone, outputs, step.n_other_rows + step.n_rows,
                          2 - alone, step.n_rows};
    struct sampled_token sampled[N_ROWS_MAX];
    run->backend->class->submit(run->backend, &batch);
    int r = run->backend->class->collect(run->backend, sampled, error);
    for (int i = 0; r >= 0 && i < step.n_rows; i++)
        logprobs[position + i] = sampled[i].logprob;
    return r;
}

static int run_steps(struct run *run, const struct step *steps, int n_steps, float *logprobs,
                     struct error *error)
{
    int r = 0;
    for (int i = 0, position = 0; r >= 0 && position < LENGTH; i++) {
        struct step step = steps[i % n_steps];
        step.n_rows = MIN(step.n_rows, LENGTH - position);
        r = run_step(run, step, position, logprobs, error);
        position += step.n_rows;
    }
    return r;
}

int invariance_run(const struct program *program, const struct backend_class *class,
                   const struct backend_config *config, float *difference, struct error *error)
{
    struct backend_config sized = *config;
    sized.max_tokens = sized.max_outputs = N_ROWS_MAX;
    sized.max_seqs = N_SEQS;
    sized.context = LENGTH;
    sized.n_pages = OTHER_PAGES + SEQ_PAGES;
    CLEANUP(backend_closep) struct backend *backend = NULL;
    int r = one_table_open(class, program, &sized, &backend, error);
    if (r < 0)
        return r;

    struct run run = {.backend = backend};
    for (int i = 0; i <= LENGTH; i++)
        run.tokens[i] = (int32_t)(random_at(0, i) % program->vocab_size);
    for (int i = 0; i < sized.n_pages; i++)
        run.pages[i] = i;
    float expected[LENGTH], got[LENGTH];
    r = run_steps(&run, long_chunks, ARRAY_SIZE(long_chunks), expected, error);
    /* Other pages, so that a key which is not stored again is missed. */
    for (int i = 0; i < sized.n_pages; i++)
        run.pages[i] = sized.n_pages - 1 - i;
    if (r >= 0)
        r = run_steps(&run, mixture, ARRAY_SIZE(mixture), got, error);

    int n_changed = 0;
    for (int i = 0; r >= 0 && i < LENGTH; i++)
        n_changed += isnan(got[i]) || f32_to_bits(got[i]) != f32_to_bits(expected[i]);
    *difference = (float)n_changed / LENGTH;
    return r;
}
