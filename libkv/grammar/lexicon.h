/*
 * A vocabulary, arranged for finding all the tokens that a grammar allows.
 *
 * Most of a vocabulary is plain: it may follow any character of a JSON string, and does not end
 * that. Inside a string those are taken as a set, by their length, and only the few that would end
 * it are tried.
 *
 * Once made it never changes, so any number of threads may use one.
 */
#pragma once

#include "base/buf.h"
#include "grammar/matcher.h"

/* Longer tokens are never allowed. */
enum { LEXICON_TOKEN_MAX = 255 };

/* Appends a token's bytes, as the first of a text or not. With none, it is never allowed. */
typedef void lexicon_speller(const void *context, int32_t token, bool first, struct buf *out);

struct lexicon;

struct lexicon *lexicon_new(int n_tokens, lexicon_speller *spell, const void *context);
void lexicon_free(struct lexicon *lexicon);

int lexicon_size(const struct lexicon *lexicon);

/*
 * Sets `mask` to the tokens that the matcher could read next, and leaves its ways as they were. If
 * its work runs out, some are missing.
 */
void lexicon_fill_mask(const struct lexicon *lexicon, struct matcher *matcher, bool first,
                       uint32_t *mask);
