/*
 * A page's key: a hash of all that decides its bits.
 *
 * The chain starts from a root that names the model and how it is computed, and takes in a page of
 * tokens at each link. So equal keys mean equal contents, and a key stands for its whole prefix.
 */
#pragma once

#include <string.h>

#include "base/buf.h"
#include "base/hash.h"
#include "kernels/batch.h"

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

/* The key of the page that holds these tokens, PAGE_TOKENS of them or fewer, after `parent`. */
struct page_key key_of_page(struct hash *hash, const struct page_key *parent, const int32_t *ids,
                            int n);

void keys_add(struct keys *keys, const struct page_key *key);
struct keys keys_copy(const struct keys *keys);
void keys_free(struct keys *keys);

/* Appends the keys of the full pages of `tokens`. */
void keys_add_chain(struct keys *keys, const struct page_key *root, const struct tokens *tokens);
