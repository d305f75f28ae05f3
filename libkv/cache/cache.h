/*
 * Who holds each KV page of one model, and what it is known to contain. No I/O, lock or clock.
 *
 * A page is active while sequences refer to it, cached while only its key keeps it, or else free.
 * Memory comes from a budget that several caches may share, and is drawn on only when no page that
 * already has some is free. Only when the budget is spent is the least recently used page evicted.
 */
#pragma once

#include "cache/key.h"

struct cache_budget {
    size_t free_bytes;
};

struct cache_config {
    int n_pages;
    size_t page_bytes;
    struct cache_budget *budget;
    void (*release_memory)(void *context, int page); /* called by cache_shrink */
    void *context;
};

struct cache_counts {
    int pages, free, cached, active;
    int committed; /* have memory, whatever their state */
};

enum { CACHE_MISS = -1 };

struct cache;

struct cache *cache_new(const struct cache_config *config);
void cache_free(struct cache *cache);

struct cache_counts cache_count(const struct cache *cache);
size_t cache_committed_bytes(const struct cache *cache);

/* How many pages could be allocated now: in all, and without evicting. */
int cache_available(const struct cache *cache);
int cache_spare(const struct cache *cache);

/* One must be available. The page has one reference and no key. */
int32_t cache_allocate(struct cache *cache);

/* Says that a full page holds `key`. If another does already, this one stays without. */
void cache_publish(struct cache *cache, int32_t page, const struct page_key *key);

int32_t cache_find(const struct cache *cache, const struct page_key *key);
bool cache_is_active(const struct cache *cache, int32_t page);
void cache_retain(struct cache *cache, int32_t page);

/* At its last release a page that has a key stays cached, if `keep`. */
void cache_release(struct cache *cache, int32_t page, bool keep);

/* Returns the memory of a page that is not active to the budget. False if there is none. */
bool cache_shrink(struct cache *cache);

/* For tests: whether the lists, the index and the counts agree, given each page's true references.
 */
bool cache_is_consistent(const struct cache *cache, const int *references);
