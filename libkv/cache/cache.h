/*
 * The pool: who holds each KV page of one model, and what it is known to contain. No I/O, lock or
 * clock; whatever moves a page's bytes is a hook.
 *
 * A page is in use while it has references, idle while only its key keeps it, or else free. It gets
 * its key as soon as its tokens are known, so that sequences can share it before it is filled.
 *
 * Memory comes from a budget that several caches may share, and is drawn on only when no page that
 * already has some is free. Only when the budget is spent is an idle page evicted: from the tenant
 * who has most for their weight, and of those of the least worth, the least recently used.
 */
#pragma once

#include "libkv/cache/page.h"

struct cache_budget {
    size_t total_bytes, free_bytes;
    size_t pinned_bytes;
};

struct cache_hooks {
    void (*release_memory)(void *context, int32_t id);
    void (*copy)(void *context, int32_t from, int32_t to); /* From CACHE_MISS it zeroes. */

    /* Whether a lower tier has the key. If so, `load` may follow, which cache_loaded answers. */
    bool (*is_stored)(void *context, const struct page_key *key);
    void (*load)(void *context, int32_t id, const struct page_key *key, int n_tokens);

    /* False if there is nothing to do. Otherwise cache_saved answers, unless `revoke` comes first,
     * after which the page is not read. */
    bool (*save)(void *context, int32_t id);
    void (*cancel_save)(void *context, int32_t id);
};

struct cache_config {
    int n_pages;
    size_t page_bytes;
    struct cache_budget *budget;
    const struct cache_hooks *hooks;
    void *context;
};

struct cache_counts {
    int pages, free, cached, pinned, active;
    int committed; /* have memory, whatever their state */
};

enum { CACHE_MISS = -1 };

struct cache;

struct cache *cache_new(const struct cache_config *config);
void cache_free(struct cache *cache);

const struct cache_config *cache_config(const struct cache *cache);
struct page *cache_page(const struct cache *cache, int32_t id);
struct tenant_kv_usage *cache_tenant_usage(struct cache *cache, struct account *account);
struct cache_counts cache_count(const struct cache *cache);
bool cache_has_pins(const struct cache *cache);
uint64_t cache_evictions(const struct cache *cache);
size_t cache_committed_bytes(const struct cache *cache);

/* How many pages could be allocated: now; now without evicting; and if only pins held any. */
int cache_available(const struct cache *cache);
int cache_available_without_eviction(const struct cache *cache);
int cache_capacity(const struct cache *cache);

/* Of the available pages, those that other tenants have cached within their shares. */
int cache_protected(const struct cache *cache, const struct tenant_kv_usage *from);

/* One must be available. The page is empty, and has one reference and no key. */
int32_t cache_allocate(struct cache *cache, struct tenant_kv_usage *tenant);

/* Says what the page is for. If another has that key already, this one stays without. */
void cache_set_key(struct cache *cache, int32_t id, const struct page_key *key, int n_tokens);

int32_t cache_find(const struct cache *cache, const struct page_key *key);
void cache_retain(struct cache *cache, int32_t id);

/* At its last release a page stays idle if it is all that its key says; for now, with at least this
 * worth. */
void cache_release(struct cache *cache, int32_t id, int eviction_priority);

/* For a page in use: it has at least this worth from now on. */
void cache_raise_priority(struct cache *cache, int32_t id, int eviction_priority);

/* The page keeps its first owner and its latest time. So once any request that allows the disk has
 * had the same tokens, the page may be written. */
void cache_note_use(struct cache *cache, int32_t id, const struct page_use *use);

/* A pin is a reference that does not make the page active. */
void cache_pin(struct cache *cache, int32_t id);
void cache_unpin(struct cache *cache, int32_t id);

/* Holding a page also saves it. */
void cache_hold(struct cache *cache, int32_t id, bool held);

/* Tries again to save the held pages. */
void cache_save_held(struct cache *cache);

/* Frees the page as soon as it is not in use. */
void cache_drop(struct cache *cache, int32_t id);

/* Drops a tenant's pages that are not pinned, nor held unless `all`. Counts those freed at once. */
int cache_clear(struct cache *cache, struct tenant_kv_usage *tenant, bool all);

/* The same, for the pages of one owner that are not held. */
int cache_clear_owner(struct cache *cache, struct tenant_kv_usage *tenant, int64_t owner);

/*
 * Pages last used by `used_ms` stop being held, and stay off the disk until their next use. A NULL
 * `holding` stands for every tenant's.
 */
void cache_unhold_until(struct cache *cache, const struct tenant_kv_usage *tenant, int64_t used_ms);

/* Returns the memory of a page that is not in use to the budget. False if there is none. */
bool cache_shrink(struct cache *cache);

/* Zeroes what an earlier user left in an empty page. */
void cache_zero_page(struct cache *cache, int32_t id);

/* Starts to fill an empty page with `key`'s tokens, if any tier has them. */
bool cache_fill(struct cache *cache, int32_t id, const struct page_key *key, int n_tokens);

/* Nobody computes the page, and it stays in use, until cache_loaded. A failure has 0 tokens. */
void cache_start_load(struct cache *cache, int32_t id);
void cache_loaded(struct cache *cache, int32_t id, int n_tokens, enum tier source);

/* For a page that will be wanted again: saves it now, or else not even when it is evicted. */
void cache_swap_out(struct cache *cache, int32_t id, bool should_save);

/* Saves what `n` allocations for `holding`, or if that is NULL for anyone, would evict. True when
 * those saves are over: all of them, or with `hurry` the awaited ones. */
bool cache_save_victims(struct cache *cache, const struct tenant_kv_usage *tenant, int n,
                        bool only_awaited);
void cache_saved(struct cache *cache, int32_t id);

/* For tests: whether the lists, the index and the counts agree, given each page's true references.
 */
bool cache_is_consistent(const struct cache *cache, const int *references);
