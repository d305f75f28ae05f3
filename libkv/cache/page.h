/*
 * The pool's bookkeeping for one KV page and for one tenant. It belongs to the engine thread.
 *
 * A page (a block, in vLLM) stores the KV of PAGE_TOKENS consecutive tokens of a sequence, or a
 * part of its recurrent state (groups.h). A page's "owner" is the named thing that it was computed
 * for: a session, a pin or a cache key. A cache key is a name that a client gives to a series of
 * stateless requests, and is unrelated to page keys.
 *
 * An owner keeps pages in two ways. A "hold" is soft: the page is saved to disk, at once unless it
 * is in a snapshot, and is among the last to be evicted from each tier. A "pin" is hard: the page
 * is never evicted from the pool.
 */
#pragma once

#include "common/base/list.h"
#include "libkv/cache/account.h"
#include "libkv/cache/prefix_index.h"

/* Where a page's bytes can be: in a back end's pool, or offloaded to host RAM or to disk. */
enum tier { TIER_POOL, TIER_RAM, TIER_DISK, N_TIERS };

static inline int tier_total(const int counts[static N_TIERS])
{
    return counts[TIER_POOL] + counts[TIER_RAM] + counts[TIER_DISK];
}

/*
 * Eviction priorities; the lowest is evicted first. Each class of page has two. Its surplus pages
 * (see eviction.c) get the even value that is named here, and its other pages get that value plus
 * one.
 */
enum {
    EVICTION_PRIORITY_BATCH = 0,
    EVICTION_PRIORITY_NORMAL = 2,
    EVICTION_PRIORITY_INTERACTIVE = 4,
    EVICTION_PRIORITY_HELD = 6,
    EVICTION_PRIORITY_MAX = EVICTION_PRIORITY_HELD + 1,
    N_EVICTION_PRIORITIES,
};

/* How a page is counted in statistics. */
enum page_state {
    PAGE_FREE,
    PAGE_CACHED, /* unreferenced, and in the prefix cache */
    PAGE_PINNED, /* pinned or held, and not active */
    PAGE_ACTIVE, /* referenced by a sequence or a transfer */
    N_PAGE_STATES,
};

/* One tenant's pages in one pool. Only the cache writes this, apart from `has_excess_demand`. */
struct tenant_kv_usage {
    struct account *account;
    int n_pages, n_idle, n_by_state[N_PAGE_STATES];

    /*
     * Set by the scheduler while the tenant has several sequences, at least one of them waiting.
     * Such a tenant's idle pages are not protected from other tenants.
     */
    bool has_excess_demand;
    struct list link;                        /* in the cache's list of tenants that have pages */
    struct list idle[N_EVICTION_PRIORITIES]; /* each in order of `credit`, then of release */
    double inflation;                        /* the highest credit of any page evicted so far */
    struct page *last_inserted;              /* where eviction_insert starts to search; or NULL */
    int last_inserted_priority;

    /* How far the current walk over eviction victims has come in `idle`. See eviction.h. */
    struct {
        struct page *last;
        int priority, n_visited;
    } cursor;
};

/* A page's owner and last use, which decide how long a copy of the page stays on disk. */
struct page_use {
    int64_t owner;     /* the id of a session, pin or cache key; 0 for a plain request */
    bool is_cache_key; /* whether `owner` is a cache key */
    int64_t used_ms;   /* Unix time. 0 keeps the page off the disk. */
};

struct page {
    /* Only the cache writes these. */
    struct prefix_entry entry;
    struct list link;               /* in an idle, free or uncommitted list, while unreferenced */
    struct tenant_kv_usage *tenant; /* the tenant that allocated the page */
    struct page_use use;
    int n_references, n_pins;  /* Each pin is also a reference. */
    uint8_t n_key_tokens;      /* how many of the page's tokens its key covers; 0 if no key */
    uint8_t eviction_priority; /* the highest that any sequence has given the page */
    float value;               /* the highest given by cache_rank; see eviction.c */
    double credit;             /* its place in an idle list */
    bool superseded;           /* It is in a snapshot that is not worth saving. */
    bool held;                 /* An owner holds the page. */
    bool loading;              /* A loader thread is filling it. */
    bool free_on_release;      /* It was dropped while referenced. */
    bool save_awaited;         /* Admission waits for its save to end before evicting it. */
    enum {
        PAGE_UNSAVED,
        PAGE_SAVING,
        PAGE_SAVE_DONE, /* saved, or no save is needed, or the save failed */
    } save_state;

    /* Sequences write these too. */
    uint8_t n_filled;    /* leading tokens whose KV is computed */
    bool pool_only;      /* Never offload it: its request has caching off. */
    bool is_at_branch;   /* It marks a snapshot at which prompts were seen to branch. */
    enum tier source;    /* the tier it was loaded from, until a sequence counts the hit */
    uint64_t write_step; /* the last step in which a sequence claimed it for writing */
};
