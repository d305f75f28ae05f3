/*
 * The page pool and prefix cache of one model: who references each KV page, and which tokens the
 * page holds. It belongs to the engine thread, and uses no I/O, lock or clock. Whatever moves a
 * page's bytes is a hook.
 *
 * A page is in use while it has references. Without references it is idle if it has a key and is
 * completely computed, and otherwise free. An idle page can be found by its key until it is evicted
 * (see eviction.c). A page gets its key as soon as its tokens are known, so sequences can share the
 * page before it is computed.
 *
 * Several pools may share one memory budget. A page is committed while it has memory from that
 * budget. Allocation takes a free page if there is one, or else commits another page, and evicts
 * only when the budget is spent.
 */
#pragma once

#include "libkv/cache/page.h"

/* The memory that the pools of all models share. */
struct cache_budget {
    size_t total_bytes, free_bytes;
    size_t pinned_bytes;
};

/* How the pool reaches the back end and the lower tiers. `id` is a page's index in the pool. */
struct cache_hooks {
    void (*release_memory)(void *context, int32_t id);
    /* A `from` of CACHE_MISS zeroes the page. */
    void (*copy)(void *context, int32_t from, int32_t to);

    /* `is_stored` says whether a lower tier has the key. A `load` ends with cache_loaded. */
    bool (*is_stored)(void *context, const struct page_key *key);
    void (*load)(void *context, int32_t id, const struct page_key *key, int n_tokens);

    /*
     * `save` returns false if there is nothing to save. Otherwise the save ends with a call to
     * cache_saved, unless `cancel_save` comes first. After `cancel_save` the page is not read.
     */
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
    int committed; /* pages that have memory, in any state */
};

enum { CACHE_MISS = -1 };

struct cache;

struct cache *cache_new(const struct cache_config *config);
void cache_free(struct cache *cache);

const struct cache_config *cache_config(const struct cache *cache);
struct page *cache_page(const struct cache *cache, int32_t id);

/* Returns the tenant's usage of this pool, creating it if necessary. The cache owns it. */
struct tenant_kv_usage *cache_tenant_usage(struct cache *cache, struct account *account);

struct cache_counts cache_count(const struct cache *cache);
bool cache_has_pins(const struct cache *cache);
uint64_t cache_evictions(const struct cache *cache);
size_t cache_committed_bytes(const struct cache *cache);

/* How many pages could be allocated now, evicting idle pages if necessary. */
int cache_available(const struct cache *cache);
int cache_available_without_eviction(const struct cache *cache);

/* How many pages could be allocated if every pool of the budget gave up its unpinned pages. */
int cache_capacity(const struct cache *cache);

/* How many of the available pages are protected from `requester`. See eviction_count_protected. */
int cache_protected(const struct cache *cache, const struct tenant_kv_usage *requester);

/* Needs cache_available() > 0. The page is empty, and has one reference and no key. */
int32_t cache_allocate(struct cache *cache, struct tenant_kv_usage *tenant);

/* The same for a sequence, which gives the page its first use and sets `pool_only`. */
int32_t cache_allocate_for(struct cache *cache, struct tenant_kv_usage *tenant,
                           const struct page_use *use, bool pool_only);

/* Enters a page in the prefix index, unless it has a key already or another page has this key. */
void cache_set_key(struct cache *cache, int32_t id, const struct page_key *key, int n_tokens);

/* Returns the page with this key, or CACHE_MISS. The page may not be computed yet. */
int32_t cache_find(const struct cache *cache, const struct page_key *key);
void cache_retain(struct cache *cache, int32_t id);

/* Whether the key's page is computed or being loaded, or else is in a lower tier. */
bool cache_can_supply(const struct cache *cache, const struct page_key *key);

/* Gives an idle page the highest eviction priority, until the page is next referenced. */
void cache_touch(struct cache *cache, int32_t id);

/*
 * Drops a reference. If that was the last, a complete page becomes idle and any other is freed.
 * `eviction_priority` raises the page's priority until the page is next referenced.
 */
void cache_release(struct cache *cache, int32_t id, int eviction_priority);

/* Raises the eviction priority of a page in use, for as long as the page keeps its contents. */
void cache_raise_priority(struct cache *cache, int32_t id, int eviction_priority);

/* Raises a page's eviction priority and value in the same way, and counts as its latest release. */
void cache_rank(struct cache *cache, int32_t id, int eviction_priority, float value);

/* Undoes cache_rank, until its next call. Unless held, the page goes first and is not saved. */
void cache_supersede(struct cache *cache, int32_t id);

/*
 * Records a use. The page keeps its first owner and its latest time. So a page may be written to
 * disk once any request that allows the disk has used the same tokens.
 */
void cache_note_use(struct cache *cache, int32_t id, const struct page_use *use);

/* A pin is a reference that does not count the page as active. */
void cache_pin(struct cache *cache, int32_t id);
void cache_unpin(struct cache *cache, int32_t id);

/* Sets or clears the page's hold (see page.h). Setting it starts a save. */
void cache_hold(struct cache *cache, int32_t id, bool held);

/* Sets the hold, but leaves the save to eviction or cache_save_held. */
void cache_hold_unsaved(struct cache *cache, int32_t id);

/* Starts a save for each held page that the lower tiers lack. */
void cache_save_held(struct cache *cache);

/* Frees the page as soon as it is not in use. */
void cache_drop(struct cache *cache, int32_t id);

/*
 * Drops a tenant's unpinned pages, including the held pages only if `all`. Returns how many were
 * freed at once.
 */
int cache_clear(struct cache *cache, struct tenant_kv_usage *tenant, bool all);

/* Like cache_clear, for the unheld pages of one owner. */
int cache_clear_owner(struct cache *cache, struct tenant_kv_usage *tenant, int64_t owner);

/*
 * Pages whose last use was at or before `used_ms` stop being held, and stay off the disk until
 * their next use. A NULL `tenant` means every tenant.
 */
void cache_unhold_until(struct cache *cache, const struct tenant_kv_usage *tenant, int64_t used_ms);

/* Gives the memory of one free or idle page back to the budget. False if there is no such page. */
bool cache_shrink(struct cache *cache);

/* Zeroes whatever an earlier user left in an empty page. */
void cache_zero_page(struct cache *cache, int32_t id);

/*
 * Fills an empty page with the `n_tokens` that `key` covers, by copying within the pool or by
 * starting a load from a lower tier. False if no tier has the key.
 */
bool cache_fill(struct cache *cache, int32_t id, const struct page_key *key, int n_tokens);

/*
 * Between these two calls the page stays in use, and no sequence computes it. A load that failed
 * reports `n_tokens` as 0.
 */
void cache_start_load(struct cache *cache, int32_t id);
void cache_loaded(struct cache *cache, int32_t id, int n_tokens, enum tier source);

/*
 * For a page that will be needed again, such as a preempted sequence's. If `should_save`, a save
 * starts now and admission waits for it. If not, an unheld page is not saved even on eviction.
 */
void cache_swap_out(struct cache *cache, int32_t id, bool should_save);

/*
 * Starts to save the pages that `n` allocations by `tenant` (NULL for anyone) would evict. Returns
 * whether all those saves have ended. With `only_awaited`, only held and swapped-out pages count.
 */
bool cache_save_victims(struct cache *cache, const struct tenant_kv_usage *tenant, int n,
                        bool only_awaited);

/* Reports that a save has ended, whether or not it succeeded. */
void cache_saved(struct cache *cache, int32_t id);

/* For tests: whether the lists, the index and the counts agree. `references` is [n_pages]. */
bool cache_is_consistent(const struct cache *cache, const int *references);
