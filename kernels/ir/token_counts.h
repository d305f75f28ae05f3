/*
 * The tokens that a sequence's penalties apply to, with their counts, kept up to date as the
 * sequence grows. A sampler therefore reads each distinct token once, and never the whole history.
 *
 * The counts cover only tokens that are final. A draft's rows are derived from them when they are
 * read, so a rejected draft leaves nothing to undo, and a preemption changes nothing.
 *
 * One thread updates the counts. Any number may read them between updates.
 */
#pragma once

#include "kernels/ir/batch.h"

struct token_count {
    int32_t token;
    int32_t n_counted; /* for the presence and frequency penalties; or TOKEN_COUNT_GONE */
};

/* The token has left the penalty window, so no penalty applies to it. */
enum { TOKEN_COUNT_GONE = -1 };

/* A zeroed struct has counted nothing. */
struct token_counts {
    struct token_count *entries; /* [capacity]: one for each distinct token */
    int32_t *slots;              /* [2 * capacity]: 1 + the index of an entry, or 0 if free */
    int n_entries, capacity;
    int n_history;  /* the length of the history that the entries describe */
    int vocab_size; /* Ids from here on are not counted. */
};

void token_counts_destroy(struct token_counts *counts);

/*
 * Extends the counts to the first `n_history` tokens of the output's history. Every call must be
 * for the same sequence, with the same penalty window.
 */
void token_counts_update(struct token_counts *counts, const struct batch_output *output,
                         int n_history, int vocab_size);

/*
 * Returns the `*n` entries for the output's whole history. If `output->counts` covers less, as for
 * a draft's row, the result is made in `scratch`, which is [vocab_size].
 */
const struct token_count *token_counts_read(const struct batch_output *output,
                                            struct token_count *scratch, int *n);
