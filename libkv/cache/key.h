/*
 * A page's key: a hash of all that decides its bits.
 *
 * The chain starts from a root that names the model and how it is computed, and takes in a page of
 * tokens at each link. So equal keys mean equal contents, and a key stands for its whole prefix.
 */
#pragma once

#include "base/hash.h"
#include "kernels/batch.h"

struct page_key {
    uint8_t bytes[HASH_SIZE_MAX];
};

/* `hash` is scratch, of the kind HASH_SHA256. */
static inline struct page_key key_extend(struct hash *hash, const struct page_key *parent,
                                         const void *bytes, size_t size)
{
    struct page_key key;
    hash_add(hash, parent, sizeof *parent);
    hash_add(hash, bytes, size);
    hash_finish(hash, key.bytes);
    return key;
}
