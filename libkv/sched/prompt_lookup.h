/*
 * Prompt-lookup drafting (n-gram speculation): proposes that a sequence continues as it did after
 * an earlier occurrence of its last few tokens. It needs no draft model, and pays off when a reply
 * copies from its context, as in code edits, quotations and tool arguments.
 *
 * A hash table gives the latest occurrence of each 2-gram and 6-gram. At each token, those two
 * candidates are compared backwards with the end of the sequence, and the longest match is
 * followed. So a token costs a bounded time, however long the context.
 *
 * The proposal is scored against every token of the reply, whether or not it was drafted, into a
 * moving hit rate for each class of match length. Those rates estimate the probability of
 * acceptance. Learning that drafts would miss, or would hit again, therefore costs no rows.
 */
#pragma once

#include "common/base/buf.h"

enum { LOOKUP_CLASSES = 5 }; /* match lengths from 2, 4, 8, 16 and 32 tokens */

/* A zeroed struct is ready for use. */
struct prompt_lookup {
    int32_t *ends; /* [n_slots], by hash: the position after an n-gram's last occurrence; or 0 */
    int n_slots;
    int n_read; /* leading tokens of the sequence that have been indexed */

    /* The `n_matched` tokens before position `source` equal the last tokens read. */
    int source, n_matched;
    float hit_rates[LOOKUP_CLASSES]; /* how often a proposal has been right */
};

void prompt_lookup_destroy(struct prompt_lookup *lookup);

/* Reads the tokens added since the last call. The first call sizes the table by their capacity. */
void prompt_lookup_update(struct prompt_lookup *lookup, const struct tokens *tokens, int n_prompt);

/*
 * The probability that the proposal for a future position is right, given that the proposals before
 * it are. 0 if there is no match.
 */
double prompt_lookup_probability(const struct prompt_lookup *lookup, int position);

/* The proposal for a future position. `ids` must hold tokens or proposals up to that position. */
static inline int32_t prompt_lookup_propose(const struct prompt_lookup *lookup, const int32_t *ids,
                                            int position)
{
    return ids[lookup->source + position - lookup->n_read];
}
