/*
 * Guesses how a sequence goes on: as it did after the longest earlier match of its last tokens.
 *
 * It reads each token once, at a bounded cost. It also scores its guess at every token of the
 * reply, drafted or not, so it costs no row to learn that drafts would miss, or would hit again.
 */
#pragma once

#include "common/base/buf.h"

enum { LOOKUP_CLASSES = 5 }; /* of matches: from 2, 4, 8, 16 and 32 tokens */

/* A zeroed struct has read nothing. */
struct prompt_lookup {
    int32_t *ends; /* [n_slots] by hash: the position after an n-gram's latest occurrence; or 0 */
    int n_slots, n_read;
    int source, n_matched; /* So many tokens before `source` equal the last that were read. */
    float hit_rates[LOOKUP_CLASSES];
};

void prompt_lookup_destroy(struct prompt_lookup *lookup);

/* Reads the tokens that are new. Their capacity sizes the index. */
void prompt_lookup_update(struct prompt_lookup *lookup, const struct tokens *tokens, int n_prompt);

/* That the guess for an unread position is right, if those before it are. 0 if there is none. */
double prompt_lookup_probability(const struct prompt_lookup *lookup, int position);

/* `ids` must be filled up to that position, if only with guesses. */
static inline int32_t prompt_lookup_propose(const struct prompt_lookup *lookup, const int32_t *ids,
                                            int position)
{
    return ids[lookup->source + position - lookup->n_read];
}
