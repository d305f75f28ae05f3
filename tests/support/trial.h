/* A random model of an awkward shape, with a few random sequences, to run on any back end. */
#pragma once

#include "kernels/backend.h"
#include "tests/support/unit.h"

enum {
    ANY_FORMAT = -1,       /* of the floats */
    ANY_QUANTISED = -2,    /* Rows may end inside a block, which those of a file never do. */
    TRIAL_WIDE_GROUP = 21, /* the seed that gives 19 queries for each KV head */
    N_SEQS = 3,
    LENGTH_MAX = 304,
    SEQ_PAGES = LENGTH_MAX / PAGE_TOKENS,
    N_VOCAB = 71,
    N_ROWS_MAX = 40
};

struct trial {
    uint64_t random;
    struct tensor tensors[160];
    int n_tensors;
    int format;           /* of every tensor that can have it; or ANY_*, for each its own */
    enum kv_type kv_type; /* f16, until the test changes it */
    bool unfused;
    struct program program;
    int lengths[N_SEQS];
    int32_t tokens[N_SEQS][LENGTH_MAX], pages[N_SEQS][SEQ_PAGES];
};

/* Never with heads of 2, where it would magnify any rounding without bound. */
static inline bool trial_has_qk_norm(uint64_t seed)
{
    return seed % 3 != 0;
}

typedef struct sampled_token results[N_SEQS][LENGTH_MAX];

/* `context` is the trial. In a tensor named "embed", the last token's row is NaN. */
const struct tensor *trial_make_tensor(void *context, const char *name, int n_rows, int n_columns);

void trial_init(struct trial *trial, uint64_t seed, int format);

/* Part of trial_init(), for a test that builds its own program. */
void trial_make_sequences(struct trial *trial, int first_length);

void trial_destroy(struct trial *trial);

/* Runs all the sequences in random chunks of up to `chunk`, with an output after every token. */
void trial_run_chunks(struct trial *trial, struct backend *backend, int chunk, results out);

struct backend *trial_open(struct trial *trial, const struct backend_class *class, const char *isa,
                           enum weights weights, int n_threads);

/* The same, on a back end of its own. */
void trial_run(struct trial *trial, const struct backend_class *class, const char *isa,
               enum weights weights, int n_threads, int chunk, results out);
