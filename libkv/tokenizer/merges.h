/*
 * BPE's merge rules, and the loop that applies them. A rule joins two neighbouring tokens into one,
 * and rules of lower rank apply first. Call merges_reserve before anything else.
 */
#pragma once

#include "libkv/tokenizer/vocab.h"

enum { MERGES_RANK_BITS = 64 - 2 * VOCAB_ID_BITS, MERGES_BOUNDARY_BITS = 18 };

struct merges {
    int32_t *results; /* [n]: the token that each rule produces */
    uint32_t *ranks;  /* [n] for scored rules; otherwise NULL, and a rule's index is its rank */
    size_t n, n_max;
    /*
     * [n_slots]: an open-addressing hash table, at most half full. A slot packs the left id, the
     * right id and the rule's index + 1, or is 0.
     */
    uint64_t *slots;
    size_t n_slots;
    /* A Bloom filter of (last character of the left token, first character of the right token). */
    uint64_t *boundaries;
    size_t longest; /* the size in bytes of the longest piece that a rule produces */
};

/* Makes room for `n` rules. Call once, before adding any rule. */
int merges_reserve(struct merges *merges, size_t n, struct error *error);
void merges_free(struct merges *merges);

/* Adds a rule with the next rank. The rule joins piece[0, cut) and piece[cut, size). */
int merges_add(struct merges *merges, const struct vocab *vocab, const char *piece, size_t size,
               size_t cut, struct error *error);

/*
 * Adds a rule that produces the token `id` from the two parts of its piece that meet at `cut`.
 * Higher scores apply first, and equal scores have equal rank. Do not mix with merges_add.
 */
int merges_add_scored(struct merges *merges, const struct vocab *vocab, int32_t id, size_t cut,
                      float score, struct error *error);

static inline uint32_t merges_boundary_bit(int32_t before, int32_t after)
{
    return ((uint32_t)before * 0x9e3779b1 + after) * 0x85ebca6b >> (32 - MERGES_BOUNDARY_BITS);
}

/* Returns false only if no rule joins a token ending in `before` to one starting with `after`. */
static inline bool merges_may_join(const struct merges *merges, int32_t before, int32_t after)
{
    uint32_t bit = merges_boundary_bit(before, after);
    return merges->boundaries[bit / 64] >> bit % 64 & 1;
}

/* One thread's working memory. Zero it to begin. */
struct merges_scratch {
    struct merges_node *nodes;
    uint64_t *tree;
    size_t nodes_capacity, tree_capacity;
};

void merges_scratch_free(struct merges_scratch *scratch);

/*
 * Merges `symbols`, lowest rank first and leftmost first within a rank. Skips the rules that
 * produce a token of the `banned` kinds (enum token_kind). Appends to `out` the tokens that lie
 * wholly within the first `n_wanted` symbols, and returns how many symbols those tokens cover.
 */
size_t merges_apply(const struct merges *merges, const struct vocab *vocab, unsigned banned,
                    const struct tokens *symbols, size_t n_wanted, struct merges_scratch *scratch,
                    struct tokens *out);
