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

#include "common/base/buf.h"
#include "libkv/grammar/matcher.h"

/* Longer tokens are never allowed. */
enum { TOKEN_TRIE_TOKEN_MAX = 255 };

/* Appends a token's bytes, as the first of a text or not. With none, it is never allowed. */
typedef void token_decoder(const void *context, int32_t token, bool first, struct buf *out);

struct token_trie;

struct token_trie *token_trie_new(int n_tokens, token_decoder *decode, const void *context);
void token_trie_free(struct token_trie *vocab);

int token_trie_size(const struct token_trie *vocab);

/*
 * Sets `mask` to the tokens that the matcher could read next, and leaves its ways as they were. If
 * its work runs out, some are missing.
 */
void token_trie_fill_mask(const struct token_trie *vocab, struct matcher *matcher, bool first,
                          uint32_t *mask);
