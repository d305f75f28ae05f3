#include "libkv/cache/key.h"

#include "common/base/alloc.h"

struct page_key key_extend(struct hash *hash, const struct page_key *parent, const void *bytes,
                           size_t size)
{
    struct page_key key;
    hash_add(hash, parent, sizeof *parent);
    hash_add(hash, bytes, size);
    hash_finish(hash, key.bytes);
    return key;
}

struct page_key key_of_page(struct hash *hash, const struct chain *chain,
                            const struct page_key *keys, const int32_t *ids, int page, int n)
{
    struct page_key parent = page ? keys[page - 1] : chain->root;
    if (page == chain->n_public)
        parent = key_extend(hash, &parent, &chain->tenant, sizeof chain->tenant);
    return key_extend(hash, &parent, ids + (size_t)page * PAGE_TOKENS, n * sizeof *ids);
}

void keys_add(struct keys *keys, const struct page_key *key)
{
    GROW(keys->items, keys->capacity, keys->n + 1);
    keys->items[keys->n++] = *key;
}

struct keys keys_copy(const struct keys *keys)
{
    return (struct keys){xmemdup(keys->items, keys->n * sizeof *keys->items), keys->n, keys->n};
}

void keys_free(struct keys *keys)
{
    free(keys->items);
    *keys = (struct keys){0};
}

struct keys keys_of_chain(const struct chain *chain, const struct tokens *tokens)
{
    CLEANUP(hash_freep) struct hash *hash = hash_new(HASH_SHA256);
    size_t n = tokens->n / PAGE_TOKENS;
    struct keys keys = {xcalloc(n + 1, sizeof *keys.items), n, n + 1};
    for (size_t i = 0; i < n; i++)
        keys.items[i] = key_of_page(hash, chain, keys.items, tokens->ids, (int)i, PAGE_TOKENS);
    return keys;
}
