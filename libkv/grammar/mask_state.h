/* Keeps the mask of one reply: the tokens that may come next, mostly by a grammar. */
#pragma once

#include "common/base/buf.h"

enum mask_state_outlook {
    MASK_MOVED,
    MASK_STEADY, /* The mask is as it was. */
    MASK_DONE,   /* The text is whole, and nothing can follow. */
    MASK_STUCK,  /* The vocabulary cannot spell what has to follow. */
    MASK_BROKEN, /* Its owner has found that the text left the grammar before it was guided. */
    MASK_SPENT,  /* Its masks take too long. */
};

/* Why the reply cannot go on, or NULL if it can. */
const char *mask_state_failure(enum mask_state_outlook outlook);

struct grammar;
struct mask_state;
struct token_trie;

/* Takes over the grammar and borrows the lexicon. Without them, it can only forbid. */
struct mask_state *mask_state_new(int n_tokens, const struct token_trie *token_trie,
                                  struct grammar *grammar);

/* Masks are made between steps, so where others wait for those, they get about 1 ms a token. */
void mask_state_ration(struct mask_state *mask_state);

void mask_state_free(struct mask_state *mask_state);
DEFINE_CLEANUP(struct mask_state *, mask_state_free)

/* It stays at one address. */
const uint32_t *mask_state_mask(const struct mask_state *mask_state);

/* Goes back to the start of the text. */
void mask_state_restart(struct mask_state *mask_state);

/* False if the text so far is not the start of one of the grammar's. */
bool mask_state_read(struct mask_state *mask_state, const char *bytes, size_t size);

/* These set the mask. Ids outside the vocabulary, such as -1, are passed over. */

/* What the grammar allows, `extras`, and `ends` if its text is whole. `first` is the speller's. */
enum mask_state_outlook mask_state_follow(struct mask_state *mask_state, bool first,
                                          const struct tokens *extras, const struct tokens *ends);
enum mask_state_outlook mask_state_forbid(struct mask_state *mask_state,
                                          const struct tokens *tokens);
