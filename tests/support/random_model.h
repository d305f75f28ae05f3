/*
 * A Llama-like model with random weights and an awkward shape, and a few random sequences to run
 * through it on any back end.
 */
#pragma once

#include "kernels/backend.h"
#include "tests/support/unit.h"

enum {
    ANY_FORMAT = -1,      /* any float format */
    ANY_QUANTISED = -2,   /* any quantised format; unlike a file's, rows may end inside a block */
    SEED_WIDE_GROUP = 21, /* the seed that gives 19 queries for each KV head */
    N_SEQS = 3,
    LENGTH_MAX = 304,
    SEQ_PAGES = LENGTH_MAX / PAGE_TOKENS,
    N_VOCAB = 71,
    N_SEPARATE_EXPERTS_MAX = 5, /* More experts than this always share their tensors. */
    STATE_PAGES_MAX = 64,
    N_ROWS_MAX = 40
};

struct random_model {
    uint64_t random;
    struct tensor tensors[320];
    int n_tensors;
    struct random_experts {
        struct experts experts;
        const struct tensor *matrices[N_PROJECTIONS][N_SEPARATE_EXPERTS_MAX];
    } experts[16];
    int n_experts;
    int format;           /* of every tensor that can have it; or ANY_*, drawn for each tensor */
    enum kv_type kv_type; /* f16, until the test changes it */
    bool unfused;
    struct program program;
    int lengths[N_SEQS];
    int32_t tokens[N_SEQS][LENGTH_MAX], block_tables[N_SEQS][SEQ_PAGES];

    int n_spare_pages; /* that the test wants at the end of the pool, for its own use */
    /* Set by random_model_open(). */
    struct cache_layout layout;
    int n_pages;
    int32_t state_pages[N_SEQS][STATE_PAGES_MAX];
};

/* Never with heads of 2, where a QK norm would magnify any rounding without bound. */
static inline bool seed_has_qk_norm(uint64_t seed)
{
    return seed % 3 != 0;
}

typedef struct sampled_token results[N_SEQS][LENGTH_MAX];

/*
 * `context` is the model. In a tensor named "embed", the last token's row is NaN. One named "taps"
 * is never quantised, and one named "rates" is negative.
 */
const struct tensor *random_model_tensor(void *context, const char *name, int n_rows,
                                         int n_columns);

/* Experts in a random one of the ways that files store them. */
const struct experts *random_model_experts(struct random_model *model, int n_experts, int width,
                                           int hidden_width);

/*
 * Router logits for each token, for an OP_EMBED that keeps its format. They are exact on every back
 * end, so that no rounding decides a route, and many of them tie.
 */
const struct tensor *random_model_router(struct random_model *model, int n_experts);

void random_model_init(struct random_model *model, uint64_t seed, int format);

/* A small model with Gated DeltaNet, whose longest sequence has HYBRID_LENGTH tokens. */
enum { N_HYBRID_SHAPES = 3, HYBRID_LENGTH = 44 };
void random_model_init_hybrid(struct random_model *model, int shape, int format);

/* Part of random_model_init(), for a test that builds its own program. */
void random_model_make_sequences(struct random_model *model, int first_length);

void random_model_destroy(struct random_model *model);

/* Rows of sequence `s`, with its block tables, and with its state updated in place. */
struct batch_seq random_model_seq(const struct random_model *model, int s, int first_row,
                                  int n_rows, int position);

/* Runs all the sequences in random chunks of up to `chunk`, with an output after every token. */
void random_model_run_chunks(struct random_model *model, struct backend *backend, int chunk,
                             results out);

struct backend *random_model_open(struct random_model *model, const struct backend_class *class,
                                  const char *isa, enum weights weights, int n_threads);

/* Opens a back end, runs the sequences on it as above, and closes it. */
void random_model_run(struct random_model *model, const struct backend_class *class,
                      const char *isa, enum weights weights, int n_threads, int chunk, results out);
