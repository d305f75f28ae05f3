#include "libkv/cache/index.h"

#include "common/base/alloc.h"

void index_free(struct index *index)
{
    free(index->buckets);
    *index = (struct index){0};
}

/* The pointer that leads to the entry with this key, or that would. */
static struct index_entry **slot_of(const struct index *index, const struct page_key *key)
{
    size_t hash;
    memcpy(&hash, key->bytes, sizeof hash);
    struct index_entry **slot = &index->buckets[hash & (index->n_buckets - 1)];
    while (*slot && !key_equal(&(*slot)->key, key))
        slot = &(*slot)->next;
    return slot;
}

struct index_entry *index_find(const struct index *index, const struct page_key *key)
{
    return index->n_entries ? *slot_of(index, key) : NULL;
}

static void insert(struct index *index, struct index_entry *entry)
{
    entry->next = NULL;
    *slot_of(index, &entry->key) = entry;
    index->n_entries++;
}

static void grow(struct index *index)
{
    struct index old = *index;
    size_t n = MAX(2 * old.n_buckets, 256);
    *index = (struct index){xcalloc(n, sizeof *index->buckets), n, 0};
    for (size_t i = 0; i < old.n_buckets; i++) {
        for (struct index_entry *entry = old.buckets[i], *next; entry; entry = next) {
            next = entry->next;
            insert(index, entry);
        }
    }
    index_free(&old);
}

void index_add(struct index *index, struct index_entry *entry)
{
    if (index->n_entries == index->n_buckets)
        grow(index);
    insert(index, entry);
}

void index_remove(struct index *index, struct index_entry *entry)
{
    *slot_of(index, &entry->key) = entry->next;
    index->n_entries--;
}
