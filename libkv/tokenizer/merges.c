/*
 * BPE with a priority queue, in O(n log n) for n symbols. The symbols form a doubly linked list,
 * and each neighbouring pair that has a rule is queued by (rank, position). The loop merges the
 * lowest pair, then updates the pairs on either side of the new token.
 *
 * The queue is a tournament tree with one leaf per position. Unlike the usual binary heap, the tree
 * holds no stale entries, and its updates have no branch that depends on the text.
 */
#include "libkv/tokenizer/merges.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"

#define RANK_MASK ((UINT64_C(1) << MERGES_RANK_BITS) - 1)
#define NO_RULE UINT64_MAX

/* A node of the linked list: a token, stored at the position of its first symbol. */
struct merges_node {
    int32_t id;
    uint32_t previous, next;
};

int merges_reserve(struct merges *merges, size_t n, struct error *error)
{
    if (n > RANK_MASK)
        return error_set(error, EINVAL, "%zu merges are over the limit of %d", n, (int)RANK_MASK);
    merges->n_max = n;
    merges->n_slots = 2 * n + 1;
    merges->results = xcalloc(n, sizeof *merges->results);
    merges->slots = xcalloc(merges->n_slots, sizeof *merges->slots);
    merges->boundaries = xcalloc((1 << MERGES_BOUNDARY_BITS) / 64, sizeof *merges->boundaries);
    return 0;
}

void merges_free(struct merges *merges)
{
    free(merges->results);
    free(merges->ranks);
    free(merges->slots);
    free(merges->boundaries);
    *merges = (struct merges){0};
}

void merges_scratch_free(struct merges_scratch *scratch)
{
    free(scratch->nodes);
    free(scratch->tree);
    *scratch = (struct merges_scratch){0};
}

static uint64_t pair_of(int32_t left, int32_t right)
{
    return (uint64_t)left << VOCAB_ID_BITS | right;
}

/* The slot that holds this pair, or the empty one where it belongs. */
static uint64_t *find_slot(const struct merges *merges, uint64_t pair)
{
    size_t i = (pair * 0x9e3779b97f4a7c15 >> 32) * merges->n_slots >> 32;
    while (merges->slots[i] && merges->slots[i] >> MERGES_RANK_BITS != pair)
        i = i + 1 == merges->n_slots ? 0 : i + 1;
    return &merges->slots[i];
}

static void add_boundary(struct merges *merges, const char *piece, size_t size, size_t cut)
{
    size_t start = cut - 1;
    while (utf8_is_continuation(piece[start]))
        start--;
    int32_t before, after;
    utf8_decode(piece + start, cut - start, &before);
    utf8_decode(piece + cut, size - cut, &after);
    uint32_t bit = merges_boundary_bit(before, after);
    merges->boundaries[bit / 64] |= UINT64_C(1) << bit % 64;
}

int merges_add(struct merges *merges, const struct vocab *vocab, const char *piece, size_t size,
               size_t cut, struct error *error)
{
    assert(merges->n < merges->n_max);
    if (cut == 0 || cut == size)
        return error_set(error, EINVAL, "one of its tokens is empty");
    const size_t starts[] = {0, cut, 0}, sizes[] = {cut, size - cut, size};
    int32_t ids[3];
    for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
        ids[i] = vocab_find(vocab, piece + starts[i], sizes[i], TOKEN_MODEL);
        if (ids[i] < 0)
            return error_set(error, EINVAL, "`%.*s` is not in the vocabulary",
                             (int)MIN(sizes[i], 64), piece + starts[i]);
    }
    /* A pair that is listed twice takes its later rank, as in `tokenizers`. */
    uint64_t pair = pair_of(ids[0], ids[1]);
    merges->results[merges->n++] = ids[2];
    *find_slot(merges, pair) = pair << MERGES_RANK_BITS | merges->n;
    merges->longest = MAX(merges->longest, size);
    add_boundary(merges, piece, size, cut);
    return 0;
}

int merges_add_scored(struct merges *merges, const struct vocab *vocab, int32_t id, size_t cut,
                      float score, struct error *error)
{
    /*
     * Maps the score to an integer that falls as the score rises, using the fact that a float's
     * bits are ordered by magnitude. Adding zero turns -0 into +0.
     */
    uint32_t bits;
    memcpy(&bits, &(float){score + 0.0F}, sizeof bits);
    merges->ranks = merges->ranks ?: xcalloc(merges->n_max, sizeof *merges->ranks);
    merges->ranks[merges->n] = bits > INT32_MAX ? bits : INT32_MAX - bits;
    return merges_add(merges, vocab, vocab_piece(vocab, id), vocab->tokens[id].size, cut, error);
}

/* The index of the rule for the pair that starts at position `at`, or NO_RULE. */
static uint64_t rule_at(const struct merges *merges, const struct merges_node *nodes, uint32_t at)
{
    return (*find_slot(merges, pair_of(nodes[at].id, nodes[nodes[at].next].id)) & RANK_MASK) - 1;
}

/* The priority of the pair that starts at `at`: rank << 32 | at, or NO_RULE. */
static uint64_t priority_at(const struct merges *merges, const struct merges_node *nodes, size_t n,
                            uint32_t at)
{
    uint64_t rule = nodes[at].next == n ? NO_RULE : rule_at(merges, nodes, at);
    return rule == NO_RULE ? NO_RULE : (merges->ranks ? merges->ranks[rule] : rule) << 32 | at;
}

/*
 * Sets the priority of position `at` and updates its ancestors. The leaves are tree[n] to tree[2n -
 * 1]. Every inner node is the lesser of its two children, so tree[1] is the minimum.
 */
static void set_priority(uint64_t *tree, size_t n, size_t at, uint64_t priority)
{
    for (at += n; at > 1; at /= 2) {
        tree[at] = priority;
        priority = MIN(priority, tree[at ^ 1]);
    }
    tree[1] = priority;
}

size_t merges_apply(const struct merges *merges, const struct vocab *vocab, unsigned banned,
                    const struct tokens *symbols, size_t n_wanted, struct merges_scratch *scratch,
                    struct tokens *out)
{
    size_t n = symbols->n;
    if (n == 0)
        return 0;
    struct merges_node *nodes = GROW(scratch->nodes, scratch->nodes_capacity, n);
    uint64_t *tree = GROW(scratch->tree, scratch->tree_capacity, 2 * n);
    for (size_t i = 0; i < n; i++)
        nodes[i] = (struct merges_node){symbols->ids[i], i - 1, i + 1};
    for (size_t i = 0; i < n; i++)
        tree[n + i] = priority_at(merges, nodes, n, i);
    for (size_t i = n - 1; i > 0; i--)
        tree[i] = MIN(tree[2 * i], tree[2 * i + 1]);

    while (tree[1] != NO_RULE) {
        uint32_t at = (uint32_t)tree[1], right = nodes[at].next;
        int32_t id = merges->results[merges->ranks ? rule_at(merges, nodes, at) : tree[1] >> 32];
        if (banned && vocab_is(vocab, id, banned)) {
            set_priority(tree, n, at, NO_RULE);
            continue;
        }
        nodes[at].id = id;
        nodes[at].next = nodes[right].next;
        if (nodes[at].next < n)
            nodes[nodes[at].next].previous = at;
        set_priority(tree, n, right, NO_RULE);
        set_priority(tree, n, at, priority_at(merges, nodes, n, at));
        if (at > 0)
            set_priority(tree, n, nodes[at].previous,
                         priority_at(merges, nodes, n, nodes[at].previous));
    }

    size_t at = 0;
    for (; at < n && nodes[at].next <= n_wanted; at = nodes[at].next)
        tokens_add(out, nodes[at].id);
    return at;
}
