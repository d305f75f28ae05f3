/* The ranked rules that join two tokens into one, and their application. Zeroed, there are none. */
#pragma once

#include "libkv/tokenizer/vocab.h"

enum { MERGES_RANK_BITS = 64 - 2 * VOCAB_ID_BITS, MERGES_SEAM_BITS = 18 };

struct merges {
    int32_t *results; /* by rule */
    uint32_t *ranks;  /* by rule, if they have scores. Otherwise a rule's number is its rank. */
    size_t n, n_max;
    uint64_t *slots; /* left, right and rule + 1, or 0; open addressing, at most half full */
    size_t n_slots;
    uint64_t *seams; /* a Bloom filter of the pairs of characters that some rule joins */
    size_t longest;  /* the size of the longest result's spelling */
};

/* Makes room for `n` rules, once, before the first. */
int merges_reserve(struct merges *merges, size_t n, struct error *error);
void merges_free(struct merges *merges);

/* Adds the rule that ranks next: it joins the two parts of `spelling` that meet at `cut`. */
int merges_add(struct merges *merges, const struct vocab *vocab, const char *spelling, size_t size,
               size_t cut, struct error *error);

/* Or else adds each with a score, for the token `id`. The highest ranks first, and equals tie. */
int merges_add_scored(struct merges *merges, const struct vocab *vocab, int32_t id, size_t cut,
                      float score, struct error *error);

static inline uint32_t merges_seam(int32_t before, int32_t after)
{
    return ((uint32_t)before * 0x9e3779b1 + after) * 0x85ebca6b >> (32 - MERGES_SEAM_BITS);
}

/* False only if no token can ever reach across these two characters. */
static inline bool merges_may_join(const struct merges *merges, int32_t before, int32_t after)
{
    uint32_t bit = merges_seam(before, after);
    return merges->seams[bit / 64] >> bit % 64 & 1;
}

/* One thread's working memory. Zero it to begin. */
struct merges_scratch {
    struct merges_node *nodes;
    uint64_t *tree;
    size_t nodes_capacity, tree_capacity;
};

void merges_scratch_free(struct merges_scratch *scratch);

/*
 * Applies the rules to `symbols`, lowest rank first and then leftmost first, except those that give
 * a token of the `barred` kinds. Appends the tokens that lie within the first `n_wanted` symbols,
 * and returns how many symbols they cover.
 */
size_t merges_apply(const struct merges *merges, const struct vocab *vocab, unsigned barred,
                    const struct tokens *symbols, size_t n_wanted, struct merges_scratch *scratch,
                    struct tokens *out);
