#include "libkv/cache/cache.h"

#include <assert.h>

#include "common/base/alloc.h"

struct cache {
    struct cache_config config;
    struct page *pages; /* Those from n_touched on have never been used, and are in no list. */
    int n_touched, n_committed, n_referenced, n_pinned;
    int n_by_use[N_USES]; /* of the committed pages */
    uint64_t n_evictions;
    struct list uncommitted, free, holders;
    struct holding **holdings;
    size_t n_holdings, capacity;
    struct index index;
};

struct cache *cache_new(const struct cache_config *config)
{
    struct cache *cache = xcalloc(1, sizeof *cache);
    cache->config = *config;
    cache->pages = xcalloc(config->n_pages, sizeof *cache->pages);
    list_init(&cache->uncommitted);
    list_init(&cache->free);
    list_init(&cache->holders);
    return cache;
}

void cache_free(struct cache *cache)
{
    if (!cache)
        return;
    for (size_t i = 0; i < cache->n_holdings; i++)
        free(cache->holdings[i]);
    free(cache->holdings);
    free(cache->pages);
    index_free(&cache->index);
    free(cache);
}

const struct cache_config *cache_config(const struct cache *cache)
{
    return &cache->config;
}

struct page *cache_page(const struct cache *cache, int32_t page)
{
    return &cache->pages[page];
}

static int32_t number_of(const struct cache *cache, const struct page *page)
{
    return (int32_t)(page - cache->pages);
}

struct holding *cache_holding(struct cache *cache, struct account *account)
{
    for (size_t i = 0; i < cache->n_holdings; i++)
        if (cache->holdings[i]->account == account)
            return cache->holdings[i];
    struct holding *holding = xcalloc(1, sizeof *holding);
    holding->account = account;
    list_init(&holding->link);
    for (int i = 0; i < N_WORTHS; i++)
        list_init(&holding->idle[i]);
    GROW(cache->holdings, cache->capacity, cache->n_holdings + 1);
    return cache->holdings[cache->n_holdings++] = holding;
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
        .free = cache->config.n_pages - cache->n_committed + cache->n_by_use[USE_FREE],
        .cached = cache->n_by_use[USE_CACHED],
        .pinned = cache->n_by_use[USE_PINNED],
        .active = cache->n_by_use[USE_ACTIVE],
        .committed = cache->n_committed,
    };
}

size_t cache_committed_bytes(const struct cache *cache)
{
    return cache->n_committed * cache->config.page_bytes;
}

/* How many pages these bytes pay for, in a cache that has `n` already. */
static int n_more(const struct cache *cache, size_t bytes, int n)
{
    return (int)MIN(bytes / cache->config.page_bytes, (size_t)(cache->config.n_pages - n));
}

static int n_committable(const struct cache *cache)
{
    return n_more(cache, cache->config.budget->free_bytes, cache->n_committed);
}

int cache_available(const struct cache *cache)
{
    return cache->n_committed - cache->n_referenced + n_committable(cache);
}

int cache_spare(const struct cache *cache)
{
    return cache->n_by_use[USE_FREE] + n_committable(cache);
}

int cache_capacity(const struct cache *cache)
{
    const struct cache_budget *budget = cache->config.budget;
    return n_more(cache, budget->total_bytes - budget->pinned_bytes, cache->n_pinned);
}

int cache_protected(const struct cache *cache, const struct holding *from)
{
    int64_t weights = from->account->weight, n_all = cache->n_committed + n_committable(cache);
    list_for_each (struct holding, other, &cache->holders, link)
        weights += other == from ? 0 : other->account->weight;
    int n = 0;
    list_for_each (struct holding, other, &cache->holders, link) {
        int n_over = other->n_pages - (int)(n_all * other->account->weight / weights);
        n += other == from || other->is_backlogged ? 0 : MAX(other->n_idle - MAX(n_over, 0), 0);
    }
    return n;
}

static enum use use_of(const struct page *page)
{
    return page->n_references > page->n_pins ? USE_ACTIVE
           : page->n_pins || page->held      ? USE_PINNED
           : page->n_keyed                   ? USE_CACHED
                                             : USE_FREE;
}

static bool is_whole(const struct page *page)
{
    return page->n_keyed && page->n_filled == page->n_keyed;
}

static void count(struct cache *cache, const struct page *page, int change)
{
    struct holding *holding = page->holding;
    cache->n_by_use[use_of(page)] += change;
    cache->n_referenced += page->n_references > 0 ? change : 0;
    if (!holding)
        return;
    holding->n_by_use[use_of(page)] += change;
    holding->n_idle += page->n_references > 0 ? 0 : change;
    if ((holding->n_pages += change) == 0)
        list_remove(&holding->link);
    else if (list_empty(&holding->link))
        list_insert_before(&cache->holders, &holding->link);
}

/* Whatever changes a page's use comes between this and `place`. */
static struct page *lift(struct cache *cache, int32_t number)
{
    struct page *page = &cache->pages[number];
    count(cache, page, -1);
    list_remove(&page->link);
    return page;
}

static void wipe(struct cache *cache, struct page *page)
{
    if (page->saving == PAGE_SAVING)
        cache->config.hooks->revoke(cache->config.context, number_of(cache, page));
    if (page->n_keyed)
        index_remove(&cache->index, &page->entry);
    *page = (struct page){0};
    list_init(&page->link);
}

static void place(struct cache *cache, struct page *page, int worth)
{
    if (page->n_references == 0 && is_whole(page) && !page->doomed) {
        int own = page->held ? WORTH_HELD + page->worth % 2 : page->worth;
        list_insert_before(&page->holding->idle[MAX(worth, own)], &page->link);
    } else if (page->n_references == 0) {
        wipe(cache, page);
        list_insert_before(&cache->free, &page->link);
    }
    count(cache, page, 1);
}

static void start_looking(struct cache *cache)
{
    list_for_each (struct holding, holding, &cache->holders, link) {
        holding->last_seen = NULL;
        holding->worth_seen = holding->n_seen = 0;
    }
}

/* The page that would be evicted after those seen, if `taker` had been given `n_taken` more. */
static struct page *next_victim(struct cache *cache, const struct holding *taker, int n_taken)
{
    struct holding *richest = NULL;
    double most = 0;
    list_for_each (struct holding, holding, &cache->holders, link) {
        int n = holding->n_pages - holding->n_seen + (holding == taker ? n_taken : 0);
        double share = (double)n / holding->account->weight;
        if (holding->n_seen < holding->n_idle && share > most) {
            richest = holding;
            most = share;
        }
    }
    if (!richest)
        return NULL;
    struct list *list = &richest->idle[richest->worth_seen];
    struct list *link = richest->last_seen ? richest->last_seen->link.next : list->next;
    for (; link == list; link = list->next)
        list = &richest->idle[++richest->worth_seen];
    richest->n_seen++;
    return richest->last_seen = CONTAINER_OF(link, struct page, link);
}

/* Lifts and empties a committed page that is not in use: a free one, or else by eviction. */
static struct page *take_committed(struct cache *cache)
{
    struct page *page = list_last(&cache->free, struct page, link);
    if (!page) {
        start_looking(cache);
        page = next_victim(cache, NULL, 0);
        cache->n_evictions += page != NULL;
    }
    if (page)
        wipe(cache, lift(cache, number_of(cache, page)));
    return page;
}

static struct page *commit(struct cache *cache)
{
    cache->config.budget->free_bytes -= cache->config.page_bytes;
    cache->n_committed++;
    struct page *page = list_last(&cache->uncommitted, struct page, link);
    if (page)
        list_remove(&page->link);
    else
        wipe(cache, page = &cache->pages[cache->n_touched++]);
    return page;
}

int32_t cache_allocate(struct cache *cache, struct holding *holding)
{
    bool grow = list_empty(&cache->free) && n_committable(cache) > 0;
    struct page *page = grow ? commit(cache) : take_committed(cache);
    assert(page);
    page->holding = holding;
    page->n_references = 1;
    place(cache, page, 0);
    return number_of(cache, page);
}

void cache_publish(struct cache *cache, int32_t page, const struct page_key *key, int n_tokens)
{
    struct page *own = &cache->pages[page];
    assert(own->n_references > 0);
    if (own->n_keyed || index_find(&cache->index, key))
        return;
    own->entry.key = *key;
    own->n_keyed = (uint8_t)n_tokens;
    index_add(&cache->index, &own->entry);
}

int32_t cache_find(const struct cache *cache, const struct page_key *key)
{
    struct index_entry *entry = index_find(&cache->index, key);
    return entry ? number_of(cache, CONTAINER_OF(entry, struct page, entry)) : CACHE_MISS;
}

void cache_retain(struct cache *cache, int32_t page)
{
    struct page *own = lift(cache, page);
    assert(own->n_references > 0 || own->n_keyed);
    own->n_references++;
    own->awaited = false;
    if (own->saving == PAGE_SETTLED) /* By its next eviction the copy may be gone. */
        own->saving = PAGE_UNSAVED;
    place(cache, own, 0);
}

void cache_release(struct cache *cache, int32_t page, int worth)
{
    struct page *own = lift(cache, page);
    assert(own->n_references > own->n_pins);
    own->n_references--;
    place(cache, own, worth);
}

void cache_value(struct cache *cache, int32_t page, int worth)
{
    cache->pages[page].worth = (uint8_t)MAX(cache->pages[page].worth, worth);
}

void cache_note_use(struct cache *cache, int32_t page, const struct page_use *use)
{
    struct page_use *own = &cache->pages[page].use;
    int64_t used_ms = MAX(own->used_ms, use->used_ms);
    if (!own->owner)
        *own = *use;
    own->used_ms = used_ms;
}

static void add_pins(struct cache *cache, int32_t page, int n)
{
    struct page *own = lift(cache, page);
    int change = (own->n_pins + n > 0) - (own->n_pins > 0);
    own->n_pins += n;
    own->n_references += n;
    cache->n_pinned += change;
    own->holding->account->pinned_bytes += change * (ptrdiff_t)cache->config.page_bytes;
    cache->config.budget->pinned_bytes += change * (ptrdiff_t)cache->config.page_bytes;
    place(cache, own, 0);
}

void cache_pin(struct cache *cache, int32_t page)
{
    add_pins(cache, page, 1);
}

void cache_unpin(struct cache *cache, int32_t page)
{
    add_pins(cache, page, -1);
}

static void save(struct cache *cache, struct page *page)
{
    if (page->saving != PAGE_UNSAVED || !is_whole(page) || page->secret || page->doomed)
        return;
    bool started = cache->config.hooks->save(cache->config.context, number_of(cache, page));
    page->saving = started ? PAGE_SAVING : PAGE_SETTLED;
}

void cache_hold(struct cache *cache, int32_t page, bool held)
{
    struct page *own = lift(cache, page);
    /* A save that was not for a holder may stop short of the disk. */
    if (held && !own->held && own->saving == PAGE_SAVING)
        cache->config.hooks->revoke(cache->config.context, page);
    if (own->saving == PAGE_SETTLED || (held && !own->held))
        own->saving = PAGE_UNSAVED;
    own->held = held;
    own->doomed &= !held;
    place(cache, own, 0);
    if (held)
        save(cache, own);
}

void cache_save_held(struct cache *cache)
{
    for (int i = 0; i < cache->n_touched; i++)
        if (cache->pages[i].held)
            cache_hold(cache, i, true);
}

void cache_drop(struct cache *cache, int32_t page)
{
    struct page *own = lift(cache, page);
    own->doomed = true;
    if (own->saving == PAGE_SAVING) {
        cache->config.hooks->revoke(cache->config.context, page);
        own->saving = PAGE_UNSAVED;
    }
    place(cache, own, 0);
}

/* An `owner` of 0 stands for any. */
static int clear(struct cache *cache, struct holding *holding, bool all, int64_t owner)
{
    int n_before = holding->n_pages;
    for (int i = 0; i < cache->n_touched; i++) {
        const struct page *page = &cache->pages[i];
        if (page->holding == holding && !page->n_pins && (all || !page->held) &&
            (!owner || page->use.owner == owner))
            cache_drop(cache, i);
    }
    return n_before - holding->n_pages;
}

int cache_clear(struct cache *cache, struct holding *holding, bool all)
{
    return clear(cache, holding, all, 0);
}

int cache_clear_owner(struct cache *cache, struct holding *holding, int64_t owner)
{
    return clear(cache, holding, false, owner);
}

void cache_disown(struct cache *cache, const struct holding *holding, int64_t used_ms)
{
    for (int i = 0; i < cache->n_touched; i++) {
        struct page *page = &cache->pages[i];
        if (page->use.used_ms > used_ms || (holding && page->holding != holding))
            continue;
        page->use.used_ms = 0;
        if (page->held)
            cache_hold(cache, i, false);
    }
}

bool cache_shrink(struct cache *cache)
{
    struct page *page = take_committed(cache);
    if (!page)
        return false;
    list_insert_before(&cache->uncommitted, &page->link);
    cache->n_committed--;
    cache->config.budget->free_bytes += cache->config.page_bytes;
    cache->config.hooks->release_memory(cache->config.context, number_of(cache, page));
    return true;
}

void cache_blank(struct cache *cache, int32_t page)
{
    cache->config.hooks->copy(cache->config.context, CACHE_MISS, page);
}

bool cache_fill(struct cache *cache, int32_t page, const struct page_key *key, int n_tokens)
{
    const struct cache_hooks *hooks = cache->config.hooks;
    int32_t from = cache_find(cache, key);
    if (from != CACHE_MISS && is_whole(&cache->pages[from])) {
        hooks->copy(cache->config.context, from, page);
        cache->pages[page].n_filled = (uint8_t)n_tokens;
        return true;
    }
    if (!hooks->is_stored(cache->config.context, key))
        return false;
    cache_start_load(cache, page);
    hooks->load(cache->config.context, page, key, n_tokens);
    return true;
}

void cache_start_load(struct cache *cache, int32_t page)
{
    cache_retain(cache, page);
    cache->pages[page].loading = true;
}

void cache_loaded(struct cache *cache, int32_t page, int n_tokens, enum tier source)
{
    struct page *own = &cache->pages[page];
    own->loading = false;
    own->n_filled = (uint8_t)n_tokens;
    own->source = n_tokens ? source : TIER_POOL;
    cache_release(cache, page, 0);
}

void cache_swap(struct cache *cache, int32_t page, bool worthwhile)
{
    struct page *own = &cache->pages[page];
    own->awaited = worthwhile;
    if (worthwhile)
        save(cache, own);
    else if (own->saving == PAGE_UNSAVED && !own->held)
        own->saving = PAGE_SETTLED;
}

bool cache_prepare(struct cache *cache, const struct holding *holding, int n, bool hurry)
{
    bool ready = true;
    start_looking(cache);
    struct page *page;
    for (int i = cache_spare(cache); i < n && (page = next_victim(cache, holding, i)); i++) {
        save(cache, page);
        ready &= page->saving != PAGE_SAVING || (hurry && !page->awaited && !page->held);
    }
    return ready;
}

void cache_saved(struct cache *cache, int32_t page)
{
    cache->pages[page].saving = PAGE_SETTLED;
}

/* The list's length, or -1 if one of its pages does not belong in it. */
static int count_unused(const struct list *list, bool whole)
{
    int n = 0;
    list_for_each (struct page, page, list, link) {
        if (page->n_references != 0 || is_whole(page) != whole)
            return -1;
        n++;
    }
    return n;
}

bool cache_is_consistent(const struct cache *cache, const int *references)
{
    int n_by_use[N_USES] = {[USE_FREE] = cache->n_committed - cache->config.n_pages};
    int n_referenced = 0, n_pinned = 0, n_idle = 0;
    for (int i = 0; i < cache->config.n_pages; i++) {
        const struct page *page = &cache->pages[i];
        if (page->n_references != references[i] ||
            (page->n_keyed > 0) != (cache_find(cache, &page->entry.key) == i))
            return false;
        n_by_use[use_of(page)]++;
        n_referenced += page->n_references > 0;
        n_pinned += page->n_pins > 0;
    }
    int n_held = 0;
    list_for_each (struct holding, holding, &cache->holders, link) {
        int n = 0;
        for (int i = 0; i < N_WORTHS; i++)
            n += count_unused(&holding->idle[i], true);
        if (n != holding->n_idle)
            return false;
        n_idle += n;
        n_held += holding->n_pages;
    }
    return memcmp(n_by_use, cache->n_by_use, sizeof n_by_use) == 0 &&
           n_held == n_idle + n_referenced && n_referenced == cache->n_referenced &&
           n_pinned == cache->n_pinned &&
           n_idle == cache->n_committed - n_referenced - n_by_use[USE_FREE] &&
           count_unused(&cache->free, false) == n_by_use[USE_FREE] &&
           count_unused(&cache->uncommitted, false) == cache->n_touched - cache->n_committed;
}
