/* Keeps the mask of one reply: the tokens that may come next, mostly by a grammar. */
#pragma once

#include "common/base/buf.h"

enum mask_status {
    MASK_CHANGED,
    MASK_UNCHANGED,   /* The mask is as it was. */
    MASK_DONE,        /* The text is whole, and nothing can follow. */
    MASK_STUCK,       /* The vocabulary cannot spell what has to follow. */
    MASK_VIOLATED,    /* Its owner has found that the text left the grammar before it was guided. */
    MASK_OVER_BUDGET, /* Its masks take too long. */
};

/* Why the reply cannot go on, or NULL if it can. */
const char *mask_state_failure(enum mask_status status);

struct grammar;
struct mask_state;
struct token_trie;

/* Takes over the grammar and borrows the lexicon. Without them, it can only forbid. */
struct mask_state *mask_state_new(int n_tokens, const struct token_trie *token_trie,
                                  struct grammar *grammar);

/* Masks are made between steps, so where others wait for those, they get about 1 ms a token. */
void mask_state_limit_work(struct mask_state *state);

void mask_state_free(struct mask_state *state);
DEFINE_CLEANUP(struct mask_state *, mask_state_free)

/* It stays at one address. */
const uint32_t *mask_state_mask(const struct mask_state *state);

/* Goes back to the start of the text. */
void mask_state_reset(struct mask_state *state);

/* False if the text so far is not the start of one of the grammar's. */
bool mask_state_accept(struct mask_state *state, const char *bytes, size_t size);

/* These set the mask. Ids outside the vocabulary, such as -1, are passed over. */

/* What the grammar allows, `extras`, and `ends` if its text is whole. `first` is the speller's. */
enum mask_status mask_state_update(struct mask_state *state, bool first,
                                   const struct tokens *extras, const struct tokens *ends);
enum mask_status mask_state_forbid(struct mask_state *state, const struct tokens *tokens);

/* Old names. */
#define mask_state_outlook mask_status
#define MASK_MOVED MASK_CHANGED
#define MASK_STEADY MASK_UNCHANGED
#define MASK_BROKEN MASK_VIOLATED
#define mask_state_ration mask_state_limit_work
#define mask_state_follow mask_state_update
#define mask_state_read mask_state_accept
#define mask_state_restart mask_state_reset
