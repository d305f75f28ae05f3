#include "libkv/cache/cache.h"

#include <assert.h>

#include "common/base/alloc.h"
#include "libkv/cache/eviction.h"

struct cache {
    struct cache_config config;
    struct page *pages; /* [config.n_pages] */
    int n_touched;      /* Pages from this id on have never been used, and are in no list. */
    int n_committed, n_referenced, n_pinned;
    int n_by_state[N_PAGE_STATES]; /* of the committed pages */
    uint64_t n_evictions;
    struct list uncommitted;              /* pages whose memory went back to the budget */
    struct list free;                     /* committed pages with no contents */
    struct list tenants;                  /* the tenants that have pages */
    struct tenant_kv_usage **all_tenants; /* [n_all_tenants], owned */
    size_t n_all_tenants, capacity;
    struct prefix_index index;
};

struct cache *cache_new(const struct cache_config *config)
{
    struct cache *cache = xcalloc(1, sizeof *cache);
    cache->config = *config;
    cache->pages = xcalloc(config->n_pages, sizeof *cache->pages);
    list_init(&cache->uncommitted);
    list_init(&cache->free);
    list_init(&cache->tenants);
    return cache;
}

void cache_free(struct cache *cache)
{
    if (!cache)
        return;
    for (size_t i = 0; i < cache->n_all_tenants; i++)
        free(cache->all_tenants[i]);
    free(cache->all_tenants);
    free(cache->pages);
    prefix_index_free(&cache->index);
    free(cache);
}

const struct cache_config *cache_config(const struct cache *cache)
{
    return &cache->config;
}

struct page *cache_page(const struct cache *cache, int32_t id)
{
    return &cache->pages[id];
}

static int32_t page_id(const struct cache *cache, const struct page *page)
{
    return (int32_t)(page - cache->pages);
}

struct tenant_kv_usage *cache_tenant_usage(struct cache *cache, struct account *account)
{
    for (size_t i = 0; i < cache->n_all_tenants; i++)
        if (cache->all_tenants[i]->account == account)
            return cache->all_tenants[i];
    struct tenant_kv_usage *tenant = xcalloc(1, sizeof *tenant);
    tenant->account = account;
    list_init(&tenant->link);
    for (int i = 0; i < N_EVICTION_PRIORITIES; i++)
        list_init(&tenant->idle[i]);
    GROW(cache->all_tenants, cache->capacity, cache->n_all_tenants + 1);
    return cache->all_tenants[cache->n_all_tenants++] = tenant;
}

bool cache_has_pins(const struct cache *cache)
{
    return cache->n_pinned > 0;
}

uint64_t cache_evictions(const struct cache *cache)
{
    return cache->n_evictions;
}

struct cache_counts cache_count(const struct cache *cache)
{
    return (struct cache_counts){
        .pages = cache->config.n_pages,
        .free = cache->config.n_pages - cache->n_committed + cache->n_by_state[PAGE_FREE],
        .cached = cache->n_by_state[PAGE_CACHED],
        .pinned = cache->n_by_state[PAGE_PINNED],
        .active = cache->n_by_state[PAGE_ACTIVE],
        .committed = cache->n_committed,
    };
}

size_t cache_committed_bytes(const struct cache *cache)
{
    return cache->n_committed * cache->config.page_bytes;
}

/* How many more pages `bytes` pay for, in a pool that has `n` pages already. */
static int pages_for_bytes(const struct cache *cache, size_t bytes, int n)
{
    return (int)MIN(bytes / cache->config.page_bytes, (size_t)(cache->config.n_pages - n));
}

static int n_committable(const struct cache *cache)
{
    return pages_for_bytes(cache, cache->config.budget->free_bytes, cache->n_committed);
}

int cache_available(const struct cache *cache)
{
    return cache->n_committed - cache->n_referenced + n_committable(cache);
}

int cache_available_without_eviction(const struct cache *cache)
{
    return cache->n_by_state[PAGE_FREE] + n_committable(cache);
}

int cache_capacity(const struct cache *cache)
{
    const struct cache_budget *budget = cache->config.budget;
    return pages_for_bytes(cache, budget->total_bytes - budget->pinned_bytes, cache->n_pinned);
}

int cache_protected(const struct cache *cache, const struct tenant_kv_usage *requester)
{
    return eviction_count_protected(&cache->tenants, requester,
                                    cache->n_committed + n_committable(cache));
}

static enum page_state state_of(const struct page *page)
{
    return page->n_references > page->n_pins ? PAGE_ACTIVE
           : page->n_pins || page->held      ? PAGE_PINNED
           : page->n_key_tokens              ? PAGE_CACHED
                                             : PAGE_FREE;
}

static bool is_complete(const struct page *page)
{
    return page->n_key_tokens && page->n_filled == page->n_key_tokens;
}

/* Adds a page to the pool's and its tenant's counts if `change` is 1, or removes it if -1. */
static void update_counts(struct cache *cache, const struct page *page, int change)
{
    struct tenant_kv_usage *tenant = page->tenant;
    cache->n_by_state[state_of(page)] += change;
    cache->n_referenced += page->n_references > 0 ? change : 0;
    if (!tenant)
        return;
    tenant->n_by_state[state_of(page)] += change;
    tenant->n_idle += page->n_references > 0 ? 0 : change;
    if ((tenant->n_pages += change) == 0)
        list_remove(&tenant->link);
    else if (list_empty(&tenant->link))
        list_insert_before(&cache->tenants, &tenant->link);
}

/* Takes a page out of the lists and counts. Any change to its state goes before end_update. */
static struct page *begin_update(struct cache *cache, int32_t id)
{
    struct page *page = &cache->pages[id];
    update_counts(cache, page, -1);
    eviction_remove(page);
    return page;
}

static void reset_page(struct cache *cache, struct page *page)
{
    if (page->save_state == PAGE_SAVING)
        cache->config.hooks->cancel_save(cache->config.context, page_id(cache, page));
    if (page->n_key_tokens)
        prefix_index_remove(&cache->index, &page->entry);
    *page = (struct page){0};
    list_init(&page->link);
}

/* Puts a page back in the counts and, if it is unreferenced, in an idle list or the free list. */
static void end_update(struct cache *cache, struct page *page, int eviction_priority)
{
    if (page->n_references == 0 && is_complete(page) && !page->free_on_release) {
        int own = page->held ? EVICTION_PRIORITY_HELD + page->eviction_priority % 2
                             : page->eviction_priority;
        eviction_insert(page, MAX(eviction_priority, own));
    } else if (page->n_references == 0) {
        reset_page(cache, page);
        list_insert_before(&cache->free, &page->link);
    }
    update_counts(cache, page, 1);
}

/* Takes a free page, or else evicts an idle one. Returns it empty and unlisted; or NULL. */
static struct page *reclaim_page(struct cache *cache)
{
    struct page *page = list_last(&cache->free, struct page, link);
    if (!page) {
        eviction_start(&cache->tenants);
        if (!(page = eviction_next(&cache->tenants, NULL, 0)))
            return NULL;
        page->tenant->inflation = MAX(page->tenant->inflation, page->credit);
        cache->n_evictions++;
    }
    reset_page(cache, begin_update(cache, page_id(cache, page)));
    return page;
}

/* Takes one page's memory from the budget, which must have enough. */
static struct page *commit_page(struct cache *cache)
{
    cache->config.budget->free_bytes -= cache->config.page_bytes;
    cache->n_committed++;
    struct page *page = list_last(&cache->uncommitted, struct page, link);
    if (page)
        list_remove(&page->link);
    else
        reset_page(cache, page = &cache->pages[cache->n_touched++]);
    return page;
}

int32_t cache_allocate(struct cache *cache, struct tenant_kv_usage *tenant)
{
    bool grow = list_empty(&cache->free) && n_committable(cache) > 0;
    struct page *page = grow ? commit_page(cache) : reclaim_page(cache);
    assert(page);
    page->tenant = tenant;
    page->n_references = 1;
    end_update(cache, page, 0);
    return page_id(cache, page);
}

int32_t cache_allocate_for(struct cache *cache, struct tenant_kv_usage *tenant,
                           const struct page_use *use, bool pool_only)
{
    int32_t id = cache_allocate(cache, tenant);
    cache->pages[id].pool_only = pool_only;
    cache_note_use(cache, id, use);
    return id;
}

void cache_set_key(struct cache *cache, int32_t id, const struct page_key *key, int n_tokens)
{
    struct page *page = &cache->pages[id];
    assert(page->n_references > 0);
    if (page->n_key_tokens || prefix_index_find(&cache->index, key))
        return;
    page->entry.key = *key;
    page->n_key_tokens = (uint8_t)n_tokens;
    prefix_index_add(&cache->index, &page->entry);
}

int32_t cache_find(const struct cache *cache, const struct page_key *key)
{
    struct prefix_entry *entry = prefix_index_find(&cache->index, key);
    return entry ? page_id(cache, CONTAINER_OF(entry, struct page, entry)) : CACHE_MISS;
}

void cache_retain(struct cache *cache, int32_t id)
{
    struct page *page = begin_update(cache, id);
    assert(page->n_references > 0 || page->n_key_tokens);
    page->n_references++;
    page->save_awaited = false;
    if (page->save_state == PAGE_SAVE_DONE) /* The saved copy may be gone by the next eviction. */
        page->save_state = PAGE_UNSAVED;
    end_update(cache, page, 0);
}

void cache_release(struct cache *cache, int32_t id, int eviction_priority)
{
    struct page *page = begin_update(cache, id);
    assert(page->n_references > page->n_pins);
    page->n_references--;
    end_update(cache, page, eviction_priority);
}

bool cache_can_supply(const struct cache *cache, const struct page_key *key)
{
    int32_t id = cache_find(cache, key);
    return id == CACHE_MISS ? cache->config.hooks->is_stored(cache->config.context, key)
                            : cache->pages[id].loading || is_complete(&cache->pages[id]);
}

void cache_touch(struct cache *cache, int32_t id)
{
    cache_retain(cache, id);
    cache_release(cache, id, EVICTION_PRIORITY_MAX);
}

void cache_raise_priority(struct cache *cache, int32_t id, int eviction_priority)
{
    cache->pages[id].eviction_priority =
        (uint8_t)MAX(cache->pages[id].eviction_priority, eviction_priority);
}

void cache_rank(struct cache *cache, int32_t id, int eviction_priority, float value)
{
    struct page *page = begin_update(cache, id);
    cache_raise_priority(cache, id, eviction_priority);
    page->value = MAX(page->value, value);
    page->superseded = false;
    end_update(cache, page, 0);
}

void cache_supersede(struct cache *cache, int32_t id)
{
    if (cache->pages[id].superseded)
        return;
    struct page *page = begin_update(cache, id);
    page->eviction_priority = 0;
    page->value = 0;
    page->superseded = true;
    end_update(cache, page, 0);
}

void cache_note_use(struct cache *cache, int32_t id, const struct page_use *use)
{
    struct page_use *known = &cache->pages[id].use;
    int64_t used_ms = MAX(known->used_ms, use->used_ms);
    if (!known->owner)
        *known = *use;
    known->used_ms = used_ms;
}

static void add_pins(struct cache *cache, int32_t id, int n)
{
    struct page *page = begin_update(cache, id);
    int change = (page->n_pins + n > 0) - (page->n_pins > 0);
    page->n_pins += n;
    page->n_references += n;
    cache->n_pinned += change;
    page->tenant->account->pinned_bytes += change * (ptrdiff_t)cache->config.page_bytes;
    cache->config.budget->pinned_bytes += change * (ptrdiff_t)cache->config.page_bytes;
    end_update(cache, page, 0);
}

void cache_pin(struct cache *cache, int32_t id)
{
    add_pins(cache, id, 1);
}

void cache_unpin(struct cache *cache, int32_t id)
{
    add_pins(cache, id, -1);
}

/* Starts to copy the page to the lower tiers, if it may be offloaded and is not saved yet. */
static void save(struct cache *cache, struct page *page)
{
    if (page->save_state != PAGE_UNSAVED || !is_complete(page) || page->pool_only ||
        page->free_on_release || (page->superseded && !page->held))
        return;
    bool started = cache->config.hooks->save(cache->config.context, page_id(cache, page));
    page->save_state = started ? PAGE_SAVING : PAGE_SAVE_DONE;
}

static void set_hold(struct cache *cache, int32_t id, bool held)
{
    struct page *page = begin_update(cache, id);
    /* A save that began while the page was unheld may stop at RAM, so start again. */
    if (held && !page->held && page->save_state == PAGE_SAVING)
        cache->config.hooks->cancel_save(cache->config.context, id);
    if (page->save_state == PAGE_SAVE_DONE || (held && !page->held))
        page->save_state = PAGE_UNSAVED;
    page->held = held;
    page->free_on_release &= !held;
    end_update(cache, page, 0);
}

void cache_hold(struct cache *cache, int32_t id, bool held)
{
    set_hold(cache, id, held);
    if (held)
        save(cache, &cache->pages[id]);
}

void cache_hold_unsaved(struct cache *cache, int32_t id)
{
    set_hold(cache, id, true);
}

void cache_save_held(struct cache *cache)
{
    for (struct page *page = cache->pages; page < cache->pages + cache->n_touched; page++) {
        if (!page->held)
            continue;
        if (page->save_state == PAGE_SAVE_DONE) /* The saved copy may be gone by now. */
            page->save_state = PAGE_UNSAVED;
        save(cache, page);
    }
}

void cache_drop(struct cache *cache, int32_t id)
{
    struct page *page = begin_update(cache, id);
    page->free_on_release = true;
    if (page->save_state == PAGE_SAVING) {
        cache->config.hooks->cancel_save(cache->config.context, id);
        page->save_state = PAGE_UNSAVED;
    }
    end_update(cache, page, 0);
}

/* An `owner` of 0 matches every page. */
static int clear(struct cache *cache, struct tenant_kv_usage *tenant, bool all, int64_t owner)
{
    int n_before = tenant->n_pages;
    for (int i = 0; i < cache->n_touched; i++) {
        const struct page *page = &cache->pages[i];
        if (page->tenant == tenant && !page->n_pins && (all || !page->held) &&
            (!owner || page->use.owner == owner))
            cache_drop(cache, i);
    }
    return n_before - tenant->n_pages;
}

int cache_clear(struct cache *cache, struct tenant_kv_usage *tenant, bool all)
{
    return clear(cache, tenant, all, 0);
}

int cache_clear_owner(struct cache *cache, struct tenant_kv_usage *tenant, int64_t owner)
{
    return clear(cache, tenant, false, owner);
}

void cache_unhold_until(struct cache *cache, const struct tenant_kv_usage *tenant, int64_t used_ms)
{
    for (int i = 0; i < cache->n_touched; i++) {
        struct page *page = &cache->pages[i];
        if (page->use.used_ms > used_ms || (tenant && page->tenant != tenant))
            continue;
        page->use.used_ms = 0;
        if (page->held)
            cache_hold(cache, i, false);
    }
}

bool cache_shrink(struct cache *cache)
{
    struct page *page = reclaim_page(cache);
    if (!page)
        return false;
    list_insert_before(&cache->uncommitted, &page->link);
    cache->n_committed--;
    cache->config.budget->free_bytes += cache->config.page_bytes;
    cache->config.hooks->release_memory(cache->config.context, page_id(cache, page));
    return true;
}

void cache_zero_page(struct cache *cache, int32_t id)
{
    cache->config.hooks->copy(cache->config.context, CACHE_MISS, id);
}

bool cache_fill(struct cache *cache, int32_t id, const struct page_key *key, int n_tokens)
{
    const struct cache_hooks *hooks = cache->config.hooks;
    int32_t from = cache_find(cache, key);
    if (from != CACHE_MISS && is_complete(&cache->pages[from])) {
        hooks->copy(cache->config.context, from, id);
        cache->pages[id].n_filled = (uint8_t)n_tokens;
        return true;
    }
    if (!hooks->is_stored(cache->config.context, key))
        return false;
    cache_start_load(cache, id);
    hooks->load(cache->config.context, id, key, n_tokens);
    return true;
}

void cache_start_load(struct cache *cache, int32_t id)
{
    cache_retain(cache, id);
    cache->pages[id].loading = true;
}

void cache_loaded(struct cache *cache, int32_t id, int n_tokens, enum tier source)
{
    struct page *page = &cache->pages[id];
    page->loading = false;
    page->n_filled = (uint8_t)n_tokens;
    page->source = n_tokens ? source : TIER_POOL;
    cache_release(cache, id, 0);
}

void cache_swap_out(struct cache *cache, int32_t id, bool should_save)
{
    struct page *page = &cache->pages[id];
    page->save_awaited = should_save;
    if (should_save)
        save(cache, page);
    else if (page->save_state == PAGE_UNSAVED && !page->held)
        page->save_state = PAGE_SAVE_DONE;
}

bool cache_save_victims(struct cache *cache, const struct tenant_kv_usage *tenant, int n,
                        bool only_awaited)
{
    bool ready = true;
    eviction_start(&cache->tenants);
    struct page *page;
    for (int i = cache_available_without_eviction(cache);
         i < n && (page = eviction_next(&cache->tenants, tenant, i)); i++) {
        save(cache, page);
        ready &=
            page->save_state != PAGE_SAVING || (only_awaited && !page->save_awaited && !page->held);
    }
    return ready;
}

void cache_saved(struct cache *cache, int32_t id)
{
    cache->pages[id].save_state = PAGE_SAVE_DONE;
}

/* The length of a list of unreferenced pages, or -1 if a page does not belong in it. */
static int count_unused(const struct list *list, bool complete)
{
    int n = 0;
    list_for_each (struct page, page, list, link) {
        if (page->n_references != 0 || is_complete(page) != complete)
            return -1;
        n++;
    }
    return n;
}

bool cache_is_consistent(const struct cache *cache, const int *references)
{
    int n_by_state[N_PAGE_STATES] = {[PAGE_FREE] = cache->n_committed - cache->config.n_pages};
    int n_referenced = 0, n_pinned = 0, n_idle = 0;
    for (int i = 0; i < cache->config.n_pages; i++) {
        const struct page *page = &cache->pages[i];
        if (page->n_references != references[i] ||
            (page->n_key_tokens > 0) != (cache_find(cache, &page->entry.key) == i))
            return false;
        n_by_state[state_of(page)]++;
        n_referenced += page->n_references > 0;
        n_pinned += page->n_pins > 0;
    }
    int n_tenant_pages = 0;
    list_for_each (struct tenant_kv_usage, tenant, &cache->tenants, link) {
        int n = 0;
        for (int i = 0; i < N_EVICTION_PRIORITIES; i++)
            n += count_unused(&tenant->idle[i], true);
        if (n != tenant->n_idle)
            return false;
        n_idle += n;
        n_tenant_pages += tenant->n_pages;
    }
    return memcmp(n_by_state, cache->n_by_state, sizeof n_by_state) == 0 &&
           n_tenant_pages == n_idle + n_referenced && n_referenced == cache->n_referenced &&
           n_pinned == cache->n_pinned &&
           n_idle == cache->n_committed - n_referenced - n_by_state[PAGE_FREE] &&
           count_unused(&cache->free, false) == n_by_state[PAGE_FREE] &&
           count_unused(&cache->uncommitted, false) == cache->n_touched - cache->n_committed;
}
