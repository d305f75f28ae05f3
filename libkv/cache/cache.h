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

#include "common/base/list.h"
#include "libkv/cache/account.h"
#include "libkv/cache/index.h"

enum tier { TIER_POOL, TIER_RAM, TIER_DISK, N_TIERS };

static inline int tier_total(const int counts[static N_TIERS])
{
    return counts[TIER_POOL] + counts[TIER_RAM] + counts[TIER_DISK];
}

/* Even worths are for pages that are surplus to the first-token target, odd ones for the rest. */
enum { WORTH_BATCH = 0, WORTH_NORMAL = 2, WORTH_INTERACTIVE = 4, WORTH_HELD = 6, N_WORTHS = 8 };

enum use { USE_FREE, USE_CACHED, USE_PINNED, USE_ACTIVE, N_USES };

/* One tenant's part of a cache. Others may read it. */
struct holding {
    struct account *account;
    int n_pages, n_idle, n_by_use[N_USES];
    bool is_backlogged; /* The scheduler sets it. Its cached pages are then not protected. */
    struct list link;   /* among the cache's holders, while it has pages */
    struct list idle[N_WORTHS]; /* in order of release */

    /* How far cache_prepare has looked. */
    struct page *last_seen;
    int worth_seen, n_seen;
};

/* Whom a page is for, and when it was last wanted. This decides how long a copy stays on disk. */
struct page_use {
    int64_t owner;     /* a session, pin or cache key; 0 for a plain request */
    bool is_cache_key; /* the owner */
    int64_t used_ms;   /* Unix time. 0 keeps the page off the disk. */
};

/* Others may read all of this, and write the last four fields. */
struct page {
    struct index_entry entry;
    struct list link; /* in one of the cache's lists, unless in use */
    struct holding *holding;
    struct page_use use;
    int n_references, n_pins;
    uint8_t n_keyed; /* tokens that its key stands for; 0 without one */
    uint8_t worth;   /* the most that any of its users gave it */
    bool held;       /* for a session or a pin, and so evicted last */
    bool loading;
    bool doomed;  /* It is freed at its last release. */
    bool awaited; /* Newcomers wait for it to be saved, rather than lose it. */
    enum { PAGE_UNSAVED, PAGE_SAVING, PAGE_SETTLED } saving;

    uint8_t n_filled; /* leading tokens that are computed */
    bool secret;      /* It never leaves the pool. */
    enum tier source; /* until someone has counted it as a hit */
    uint64_t step;    /* the last that wrote to it */
};

struct cache_budget {
    size_t total_bytes, free_bytes;
    size_t pinned_bytes;
};

struct cache_hooks {
    void (*release_memory)(void *context, int32_t page);
    void (*copy)(void *context, int32_t from, int32_t to); /* From CACHE_MISS it zeroes. */

    /* Whether a lower tier has the key. If so, `load` may follow, which cache_loaded answers. */
    bool (*is_stored)(void *context, const struct page_key *key);
    void (*load)(void *context, int32_t page, const struct page_key *key, int n_tokens);

    /* False if there is nothing to do. Otherwise cache_saved answers, unless `revoke` comes first,
     * after which the page is not read. */
    bool (*save)(void *context, int32_t page);
    void (*revoke)(void *context, int32_t page);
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
struct page *cache_page(const struct cache *cache, int32_t page);
struct holding *cache_holding(struct cache *cache, struct account *account);
struct cache_counts cache_count(const struct cache *cache);
bool cache_has_pins(const struct cache *cache);
uint64_t cache_evictions(const struct cache *cache);
size_t cache_committed_bytes(const struct cache *cache);

/* How many pages could be allocated: now; now without evicting; and if only pins held any. */
int cache_available(const struct cache *cache);
int cache_spare(const struct cache *cache);
int cache_capacity(const struct cache *cache);

/* Of the available pages, those that other tenants have cached within their shares. */
int cache_protected(const struct cache *cache, const struct holding *from);

/* One must be available. The page is empty, and has one reference and no key. */
int32_t cache_allocate(struct cache *cache, struct holding *holding);

/* Says what the page is for. If another has that key already, this one stays without. */
void cache_publish(struct cache *cache, int32_t page, const struct page_key *key, int n_tokens);

int32_t cache_find(const struct cache *cache, const struct page_key *key);
void cache_retain(struct cache *cache, int32_t page);

/* At its last release a page stays idle if it is all that its key says; for now, with at least this
 * worth. */
void cache_release(struct cache *cache, int32_t page, int worth);

/* For a page in use: it has at least this worth from now on. */
void cache_value(struct cache *cache, int32_t page, int worth);

/* The page keeps its first owner and its latest time. So once any request that allows the disk has
 * had the same tokens, the page may be written. */
void cache_note_use(struct cache *cache, int32_t page, const struct page_use *use);

/* A pin is a reference that does not make the page active. */
void cache_pin(struct cache *cache, int32_t page);
void cache_unpin(struct cache *cache, int32_t page);

/* Holding a page also saves it. */
void cache_hold(struct cache *cache, int32_t page, bool held);

/* Tries again to save the held pages. */
void cache_save_held(struct cache *cache);

/* Frees the page as soon as it is not in use. */
void cache_drop(struct cache *cache, int32_t page);

/* Drops a tenant's pages that are not pinned, nor held unless `all`. Counts those freed at once. */
int cache_clear(struct cache *cache, struct holding *holding, bool all);

/* The same, for the pages of one owner that are not held. */
int cache_clear_owner(struct cache *cache, struct holding *holding, int64_t owner);

/*
 * Pages last used by `used_ms` stop being held, and stay off the disk until their next use. A NULL
 * `holding` stands for every tenant's.
 */
void cache_disown(struct cache *cache, const struct holding *holding, int64_t used_ms);

/* Returns the memory of a page that is not in use to the budget. False if there is none. */
bool cache_shrink(struct cache *cache);

/* Zeroes what an earlier user left in an empty page. */
void cache_blank(struct cache *cache, int32_t page);

/* Starts to fill an empty page with `key`'s tokens, if any tier has them. */
bool cache_fill(struct cache *cache, int32_t page, const struct page_key *key, int n_tokens);

/* Nobody computes the page, and it stays in use, until cache_loaded. A failure has 0 tokens. */
void cache_start_load(struct cache *cache, int32_t page);
void cache_loaded(struct cache *cache, int32_t page, int n_tokens, enum tier source);

/* For a page that will be wanted again: saves it now, or else not even when it is evicted. */
void cache_swap(struct cache *cache, int32_t page, bool worthwhile);

/* Saves what `n` allocations for `holding`, or if that is NULL for anyone, would evict. True when
 * those saves are over: all of them, or with `hurry` the awaited ones. */
bool cache_prepare(struct cache *cache, const struct holding *holding, int n, bool hurry);
void cache_saved(struct cache *cache, int32_t page);

/* For tests: whether the lists, the index and the counts agree, given each page's true references.
 */
bool cache_is_consistent(const struct cache *cache, const int *references);
