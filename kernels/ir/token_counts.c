/*
 * The entries are a dense array, which samplers scan, under a hash table with linear probing, which
 * finds a token's entry. A token that leaves the window is only marked. Marked entries are dropped
 * when the array is full, so a token costs amortised constant time, and the array stays within four
 * times the distinct tokens of the window.
 */
#include "kernels/ir/token_counts.h"

#include <assert.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/random.h"

enum { CAPACITY_MIN = 64 };

void token_counts_destroy(struct token_counts *counts)
{
    free(counts->entries);
    free(counts->slots);
    *counts = (struct token_counts){0};
}

/* The slot that holds the token, or else the free slot in which it belongs. */
static int32_t *find_slot(const struct token_counts *counts, int32_t token)
{
    for (uint64_t hash = random_mix(token);; hash++) {
        int32_t *slot = &counts->slots[hash & (2 * counts->capacity - 1)];
        if (*slot == 0 || counts->entries[*slot - 1].token == token)
            return slot;
    }
}

/* Drops the marked entries, and leaves room for at least as many entries as remain. */
static void rehash(struct token_counts *counts)
{
    int n = 0;
    for (int i = 0; i < counts->n_entries; i++)
        if (counts->entries[i].n_counted != TOKEN_COUNT_GONE)
            counts->entries[n++] = counts->entries[i];
    counts->n_entries = n;
    counts->capacity = CAPACITY_MIN;
    while (counts->capacity < 2 * n)
        counts->capacity *= 2;
    counts->entries = xreallocarray(counts->entries, counts->capacity, sizeof *counts->entries);
    free(counts->slots);
    counts->slots = xcalloc(counts->capacity, 2 * sizeof *counts->slots);
    for (int i = 0; i < n; i++)
        *find_slot(counts, counts->entries[i].token) = i + 1;
}

static struct token_count *find_or_add(struct token_counts *counts, int32_t token)
{
    if (counts->n_entries == counts->capacity)
        rehash(counts);
    int32_t *slot = find_slot(counts, token);
    if (*slot == 0) {
        counts->entries[counts->n_entries++] = (struct token_count){token, TOKEN_COUNT_GONE};
        *slot = counts->n_entries;
    }
    return &counts->entries[*slot - 1];
}

/* The same on a copy of the entries, whose additions are few, and are searched in order. */
static struct token_count *find_or_add_in_copy(const struct token_counts *counts,
                                               struct token_count *copy, int *n, int32_t token)
{
    int slot = counts->n_entries > 0 ? *find_slot(counts, token) : 0;
    int i = slot ? slot - 1 : counts->n_entries;
    while (i < *n && copy[i].token != token)
        i++;
    if (i == *n)
        copy[(*n)++] = (struct token_count){token, TOKEN_COUNT_GONE};
    return &copy[i];
}

/* The token that the one at `position` pushes out of the penalty window, or INT32_MAX. */
static int32_t token_leaving(const struct batch_output *output, int position)
{
    int window = output->sampling.penalty_window;
    return window > 0 && position >= window ? output->history[position - window] : INT32_MAX;
}

static void count_in(struct token_count *entry, const struct batch_output *output, int position)
{
    bool is_counted = output->sampling.penalty_window > 0 || position >= output->n_prompt;
    entry->n_counted = MAX(entry->n_counted, 0) + is_counted;
}

static void count_out(struct token_count *entry)
{
    entry->n_counted = entry->n_counted > 1 ? entry->n_counted - 1 : TOKEN_COUNT_GONE;
}

void token_counts_update(struct token_counts *counts, const struct batch_output *output,
                         int n_history, int vocab_size)
{
    assert(counts->n_history <= n_history && n_history <= output->n_history);
    for (int i = counts->n_history; i < n_history; i++) {
        int32_t entering = output->history[i], leaving = token_leaving(output, i);
        if (entering < vocab_size)
            count_in(find_or_add(counts, entering), output, i);
        if (leaving < vocab_size)
            count_out(find_or_add(counts, leaving));
    }
    counts->n_history = n_history;
    counts->vocab_size = vocab_size;
}

const struct token_count *token_counts_read(const struct batch_output *output,
                                            struct token_count *scratch, int *n)
{
    const struct token_counts *counts = output->counts;
    *n = counts->n_entries;
    if (counts->n_history == output->n_history)
        return counts->entries;

    if (*n > 0)
        memcpy(scratch, counts->entries, *n * sizeof *scratch);
    for (int i = counts->n_history; i < output->n_history; i++) {
        int32_t entering = output->history[i], leaving = token_leaving(output, i);
        if (entering < counts->vocab_size)
            count_in(find_or_add_in_copy(counts, scratch, n, entering), output, i);
        if (leaving < counts->vocab_size)
            count_out(find_or_add_in_copy(counts, scratch, n, leaving));
    }
    return scratch;
}
