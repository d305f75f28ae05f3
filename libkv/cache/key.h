/*
 * A page's key: a hash of all that decides its bits.
 *
 * The chain starts from a root that names the model and how it is computed, and takes in a page of
 * tokens at each link. So equal keys mean equal contents, and a key stands for its whole prefix.
 * The tenant enters the chain after the pages that have been published, so no other has its keys.
 */
#pragma once

#include <string.h>

#include "common/base/buf.h"
#include "common/base/hash.h"
#include "kernels/ir/batch.h"

struct page_key {
    uint8_t bytes[HASH_SIZE_MAX];
};

/* A zeroed struct is empty; keys_free leaves one. */
struct keys {
    struct page_key *items;
    size_t n, capacity;
};

static inline bool key_equal(const struct page_key *a, const struct page_key *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* `hash` is scratch, of the kind HASH_SHA256. */
struct page_key key_extend(struct hash *hash, const struct page_key *parent, const void *bytes,
                           size_t size);

struct chain {
    struct page_key root;
    uint32_t tenant;
    int n_public; /* pages before the tenant enters */
};

/* A chain that no tenant ever enters: that of a published prefix, and of exports. */
enum { CHAIN_PUBLIC = INT32_MAX };

/* The key of the first `n` tokens of a page, given all the `ids` and the `keys` of those before. */
struct page_key key_of_page(struct hash *hash, const struct chain *chain,
                            const struct page_key *keys, const int32_t *ids, int page, int n);

void keys_add(struct keys *keys, const struct page_key *key);
struct keys keys_copy(const struct keys *keys);
void keys_free(struct keys *keys);

/* The keys of the full pages of `tokens`. */
struct keys keys_of_chain(const struct chain *chain, const struct tokens *tokens);
