#include "libkv/sched/prompt_lookup.h"

#include <stdbool.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/random.h"

/* The 2-gram finds a match early. Where 2-grams repeat often, the 6-gram finds the right match. */
enum { SHORT_GRAM = 2, LONG_GRAM = 6, MATCH_MAX = SHORT_GRAM << (LOOKUP_CLASSES - 1) };

/* A collision overwrites its slot, so the table forgets the start of a very long context. */
enum { SLOTS_MAX = 1 << 16 };

/* A hit rate is a moving average over about this many proposals. */
enum { HIT_RATE_WINDOW = 8 };

/* Starting estimates, between the hit rates of prose and those of edited code. */
static const float initial_hit_rates[LOOKUP_CLASSES] = {0.3F, 0.55F, 0.75F, 0.9F, 0.95F};

void prompt_lookup_destroy(struct prompt_lookup *lookup)
{
    free(lookup->ends);
}

/* The index into `hit_rates` for a match of this length, on a logarithmic scale. */
static int match_class(int n_matched)
{
    return 31 - __builtin_clz(MIN(n_matched, MATCH_MAX) / SHORT_GRAM);
}

/* Indexes the n-gram that ends at `end`. Returns where its slot's previous n-gram ended; or 0. */
static int index_ngram(struct prompt_lookup *lookup, const int32_t *ids, int end, int n)
{
    if (end < n)
        return 0;
    uint64_t hash = n;
    for (int i = end - n; i < end; i++)
        hash = random_at(hash, ids[i]);
    int32_t *slot = &lookup->ends[hash % lookup->n_slots], earlier = *slot;
    *slot = end;
    return earlier < end ? earlier : 0;
}

/* Updates the hit rate by comparing the proposal with the next token. A miss ends the match. */
static void score_proposal(struct prompt_lookup *lookup, const int32_t *ids)
{
    bool hit = ids[lookup->source++] == ids[lookup->n_read];
    float *rate = &lookup->hit_rates[match_class(lookup->n_matched)];
    *rate += ((float)hit - *rate) / HIT_RATE_WINDOW;
    lookup->n_matched = hit ? lookup->n_matched + 1 : 0;
}

/* Switches to the match that ends at `source`, if that is longer than the current match. */
static void try_match(struct prompt_lookup *lookup, const int32_t *ids, int source)
{
    int n = 0;
    while (n < MIN(source, MATCH_MAX) && ids[source - 1 - n] == ids[lookup->n_read - 1 - n])
        n++;
    if (n >= SHORT_GRAM && n > lookup->n_matched) {
        lookup->source = source;
        lookup->n_matched = n;
    }
}

void prompt_lookup_update(struct prompt_lookup *lookup, const struct tokens *tokens, int n_prompt)
{
    if (!lookup->ends) { /* Allocated late, so that waiting sequences have no table. */
        lookup->n_slots = (int)MIN(4 * tokens->capacity, SLOTS_MAX);
        lookup->ends = xcalloc(lookup->n_slots, sizeof *lookup->ends);
        memcpy(lookup->hit_rates, initial_hit_rates, sizeof initial_hit_rates);
    }
    while (lookup->n_read < (int)tokens->n) {
        if (lookup->n_matched > 0)
            score_proposal(lookup, tokens->ids);
        int end = ++lookup->n_read;
        int short_match = index_ngram(lookup, tokens->ids, end, SHORT_GRAM);
        int long_match = index_ngram(lookup, tokens->ids, end, LONG_GRAM);
        if (end >= n_prompt) {
            try_match(lookup, tokens->ids, short_match);
            try_match(lookup, tokens->ids, long_match);
        }
    }
}

double prompt_lookup_probability(const struct prompt_lookup *lookup, int position)
{
    if (lookup->n_matched == 0)
        return 0;
    return lookup->hit_rates[match_class(lookup->n_matched + position - lookup->n_read)];
}
