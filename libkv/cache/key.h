/*
 * Page keys, which make the prefix cache work. A key is a hash of everything that decides the
 * page's bits.
 *
 * The keys of a sequence form a hash chain, like the block hashes of vLLM's prefix caching:
 *
 *     key[i] = SHA-256(key[i - 1], tokens of page i)
 *
 * The chain starts from a root that covers the weights, the back end and the number formats. So a
 * key stands for its page's whole prefix, and equal keys mean equal contents. Matching a prompt
 * takes one table lookup for each page. Unlike a radix tree, this needs no links between pages: a
 * page can be evicted, offloaded or found after a restart by itself, and the same key names it in
 * the pool, in RAM and on disk. The hash is cryptographic because tokens are never compared, and a
 * user must not be able to construct a collision.
 *
 * The tenant's id is hashed into the chain before the first page that is not part of a published
 * prefix. Tenants therefore share published pages and no others.
 */
#pragma once

#include <string.h>

#include "common/base/buf.h"
#include "common/base/hash.h"
#include "kernels/ir/batch.h"

struct page_key {
    uint8_t bytes[HASH_SIZE_MAX];
};

/* A growable array of keys. A zeroed struct is empty, and keys_free leaves it zeroed. */
struct keys {
    struct page_key *items;
    size_t n, capacity;
};

static inline bool key_equal(const struct page_key *a, const struct page_key *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* Returns SHA-256(parent, bytes). `hash` is scratch state of the kind HASH_SHA256. */
struct page_key key_extend(struct hash *hash, const struct page_key *parent, const void *bytes,
                           size_t size);

/* Everything but the tokens that decides a sequence's keys. */
struct chain {
    struct page_key root;
    uint32_t tenant;
    int n_public; /* leading pages whose keys omit the tenant */
};

/* An `n_public` that omits the tenant from every key: for a published prefix, and for exports. */
enum { CHAIN_PUBLIC = INT32_MAX };

/*
 * The key of the first `n` tokens of page number `page`. `ids` are the sequence's tokens from its
 * start, and `keys` are the keys of the earlier pages.
 */
struct page_key key_of_page(struct hash *hash, const struct chain *chain,
                            const struct page_key *keys, const int32_t *ids, int page, int n);

void keys_add(struct keys *keys, const struct page_key *key);
struct keys keys_copy(const struct keys *keys);
void keys_free(struct keys *keys);

/* The keys of the full pages of `tokens`. */
struct keys keys_of_chain(const struct chain *chain, const struct tokens *tokens);
