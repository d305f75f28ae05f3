/* Keeps the mask of one reply: the tokens that may come next, mostly by a grammar. */
#pragma once

#include "base/buf.h"

enum guide_outlook {
    GUIDE_MOVED,
    GUIDE_STEADY, /* The mask is as it was. */
    GUIDE_DONE,   /* The text is whole, and nothing can follow. */
    GUIDE_STUCK,  /* The vocabulary cannot spell what has to follow. */
    GUIDE_BROKEN, /* Its owner has found that the text left the grammar before it was guided. */
    GUIDE_SPENT,  /* Its masks take too long. */
};

/* Why the reply cannot go on, or NULL if it can. */
const char *guide_failure(enum guide_outlook outlook);

struct grammar;
struct guide;
struct lexicon;

/* Takes over the grammar and borrows the lexicon. Without them, it can only forbid. */
struct guide *guide_new(int n_tokens, const struct lexicon *lexicon, struct grammar *grammar);

/* Masks are made between steps, so where others wait for those, they get about 1 ms a token. */
void guide_ration(struct guide *guide);

void guide_free(struct guide *guide);
DEFINE_CLEANUP(struct guide *, guide_free)

/* It stays at one address. */
const uint32_t *guide_mask(const struct guide *guide);

/* Goes back to the start of the text. */
void guide_restart(struct guide *guide);

/* False if the text so far is not the start of one of the grammar's. */
bool guide_read(struct guide *guide, const char *bytes, size_t size);

/* These set the mask. Ids outside the vocabulary, such as -1, are passed over. */

/* What the grammar allows, `extras`, and `ends` if its text is whole. `first` is the speller's. */
enum guide_outlook guide_follow(struct guide *guide, bool first, const struct tokens *extras,
                                const struct tokens *ends);
enum guide_outlook guide_forbid(struct guide *guide, const struct tokens *tokens);
