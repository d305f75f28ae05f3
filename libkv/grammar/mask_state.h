/*
 * The token mask of one reply: a bit for each token that may come next, usually decided by a
 * grammar. One thread at a time may use a mask state.
 *
 * This is constrained decoding. After each sampled token, mask_state_accept advances a matcher
 * (matcher.h) over the token's bytes, and mask_state_update computes the next mask (token_trie.h).
 * If the matcher's stacks did not change, as inside a string with no length limit, the mask is
 * reused.
 */
#pragma once

#include "common/base/buf.h"

enum mask_status {
    MASK_CHANGED,
    MASK_UNCHANGED,
    MASK_PENDING,     /* Set by the caller: the update is put off. See mask_state_can_wait. */
    MASK_DONE,        /* The text is complete, and nothing can follow. */
    MASK_STUCK,       /* No token in the vocabulary can continue the text. */
    MASK_VIOLATED,    /* Set by the caller: text that was written unmasked broke the grammar. */
    MASK_OVER_BUDGET, /* Computing masks has used up the work budget. */
};

/* Why the reply cannot go on, or NULL if it can. */
const char *mask_state_failure(enum mask_status status);

struct grammar;
struct mask_state;
struct token_trie;

/* Owns `grammar` and borrows `token_trie`. If both are NULL, use only mask_state_forbid. */
struct mask_state *mask_state_new(int n_tokens, const struct token_trie *token_trie,
                                  struct grammar *grammar);

/* Limits masks to about 1 ms a token. The engine thread computes them, for all tenants. */
void mask_state_limit_work(struct mask_state *state);

void mask_state_free(struct mask_state *state);
DEFINE_CLEANUP(struct mask_state *, mask_state_free)

/* The mask's address never changes. */
const uint32_t *mask_state_mask(const struct mask_state *state);

/* Goes back to the start of the text. */
void mask_state_reset(struct mask_state *state);

/* Advances over `bytes`. False if the text so far is not a prefix of any text of the grammar. */
bool mask_state_accept(struct mask_state *state, const char *bytes, size_t size);

/*
 * Whether the next update will walk the token trie, and cannot give MASK_DONE. Such an update may
 * be put off until the mask is read.
 */
bool mask_state_can_wait(struct mask_state *state);

/* These two set the mask. They ignore ids outside the vocabulary, such as -1. */

/*
 * Allows the tokens that the grammar allows, `extras`, and `ends` if the text is complete. `first`
 * says that the next token starts the text; see token_decoder.
 */
enum mask_status mask_state_update(struct mask_state *state, bool first,
                                   const struct tokens *extras, const struct tokens *ends);
/* Allows every token except `tokens`. */
enum mask_status mask_state_forbid(struct mask_state *state, const struct tokens *tokens);
