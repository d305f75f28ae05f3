#include "cache/key.h"

#include "base/alloc.h"

struct page_key key_extend(struct hash *hash, const struct page_key *parent, const void *bytes,
                           size_t size)
{
    struct page_key key;
    hash_add(hash, parent, sizeof *parent);
    hash_add(hash, bytes, size);
    hash_finish(hash, key.bytes);
    return key;
}

struct page_key key_of_page(struct hash *hash, const struct page_key *parent, const int32_t *ids,
                            int n)
{
    return key_extend(hash, parent, ids, n * sizeof *ids);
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

void keys_add_chain(struct keys *keys, const struct page_key *root, const struct tokens *tokens)
{
    CLEANUP(hash_freep) struct hash *hash = hash_new(HASH_SHA256);
    struct page_key key = *root;
    for (size_t i = 0; i + PAGE_TOKENS <= tokens->n; i += PAGE_TOKENS) {
        key = key_of_page(hash, &key, tokens->ids + i, PAGE_TOKENS);
        keys_add(keys, &key);
    }
}
