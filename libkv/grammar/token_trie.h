/*
 * Computes token masks: finds all the tokens of a vocabulary that a grammar allows next.
 *
 * The tokens' bytes form a trie, which is walked depth first with the matcher. A shared prefix is
 * matched once, and a rejected byte prunes its whole subtree. Outside JSON strings that prunes
 * nearly everything at the first byte.
 *
 * Inside a string almost nothing is pruned, so strings have a fast path. A "plain" token is valid
 * between any two characters of a string and does not close the string; most tokens are plain.
 * Plain tokens come from a precomputed bit set for the length that the string has left, and only a
 * small second trie, of the tokens that close a string, is walked. None of this depends on the
 * grammar, so a new schema needs no precomputation.
 *
 * A token trie never changes once it is built, so any number of threads may use it.
 */
#pragma once

#include "common/base/buf.h"
#include "libkv/grammar/matcher.h"

/* Longer tokens are never allowed. */
enum { TOKEN_TRIE_TOKEN_MAX = 255 };

/*
 * Appends a token's bytes. `first` means at the start of a text, where some tokenizers drop a
 * leading space. A token with no bytes is never allowed.
 */
typedef void token_decoder(const void *context, int32_t token, bool first, struct buf *out);

struct token_trie;

struct token_trie *token_trie_new(int n_tokens, token_decoder *decode, const void *context);
void token_trie_free(struct token_trie *vocab);

/*
 * Sets `mask` to the tokens that the matcher could accept next, and leaves its stacks unchanged. If
 * the matcher's work budget runs out, some tokens are missing.
 */
void token_trie_fill_mask(const struct token_trie *vocab, struct matcher *matcher, bool first,
                          uint32_t *mask);
