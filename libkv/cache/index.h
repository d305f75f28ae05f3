/* A hash table from page keys to entries that its user owns. */
#pragma once

#include "libkv/cache/key.h"

struct index_entry {
    struct page_key key;
    struct index_entry *next;
};

/* A zeroed struct is empty. */
struct index {
    struct index_entry **buckets;
    size_t n_buckets, n_entries;
};

void index_free(struct index *index);

struct index_entry *index_find(const struct index *index, const struct page_key *key);

/* No other entry may have its key. */
void index_add(struct index *index, struct index_entry *entry);
void index_remove(struct index *index, struct index_entry *entry);
