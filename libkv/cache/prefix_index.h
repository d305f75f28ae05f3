/*
 * The prefix index: an intrusive, chained hash table from page keys to entries. The caller owns the
 * entries and does any locking. key.h explains why a flat table is enough to match prefixes.
 */
#pragma once

#include "libkv/cache/key.h"

struct prefix_entry {
    struct page_key key;
    struct prefix_entry *next;
};

/* A zeroed struct is empty. */
struct prefix_index {
    struct prefix_entry **buckets;
    size_t n_buckets, n_entries;
};

void prefix_index_free(struct prefix_index *index);

struct prefix_entry *prefix_index_find(const struct prefix_index *index,
                                       const struct page_key *key);

/* The entry's key must not be in the index already. */
void prefix_index_add(struct prefix_index *index, struct prefix_entry *entry);
void prefix_index_remove(struct prefix_index *index, struct prefix_entry *entry);
