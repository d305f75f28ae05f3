#include "libkv/cache/prefix_index.h"

#include "common/base/alloc.h"

void prefix_index_free(struct prefix_index *index)
{
    free(index->buckets);
    *index = (struct prefix_index){0};
}

/*
 * The link that points to the key's entry, or the NULL link that ends the key's bucket. A key is a
 * SHA-256 digest, so its first bytes serve as the hash.
 */
static struct prefix_entry **slot_of(const struct prefix_index *index, const struct page_key *key)
{
    size_t hash;
    memcpy(&hash, key->bytes, sizeof hash);
    struct prefix_entry **slot = &index->buckets[hash & (index->n_buckets - 1)];
    while (*slot && !key_equal(&(*slot)->key, key))
        slot = &(*slot)->next;
    return slot;
}

struct prefix_entry *prefix_index_find(const struct prefix_index *index, const struct page_key *key)
{
    return index->n_entries ? *slot_of(index, key) : NULL;
}

static void insert(struct prefix_index *index, struct prefix_entry *entry)
{
    entry->next = NULL;
    *slot_of(index, &entry->key) = entry;
    index->n_entries++;
}

static void grow(struct prefix_index *index)
{
    struct prefix_index old = *index;
    size_t n = MAX(2 * old.n_buckets, 256);
    *index = (struct prefix_index){xcalloc(n, sizeof *index->buckets), n, 0};
    for (size_t i = 0; i < old.n_buckets; i++) {
        for (struct prefix_entry *entry = old.buckets[i], *next; entry; entry = next) {
            next = entry->next;
            insert(index, entry);
        }
    }
    prefix_index_free(&old);
}

void prefix_index_add(struct prefix_index *index, struct prefix_entry *entry)
{
    if (index->n_entries == index->n_buckets)
        grow(index);
    insert(index, entry);
}

void prefix_index_remove(struct prefix_index *index, struct prefix_entry *entry)
{
    *slot_of(index, &entry->key) = entry->next;
    index->n_entries--;
}
