#include "cache/cache.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "base/list.h"

struct page {
    struct page_key key;
    struct list link; /* in one of the cache's lists, unless active */
    struct page *next_in_bucket;
    int n_references;
    bool has_key;
};

struct cache {
    struct cache_config config;
    struct page *pages; /* Those from n_touched on have never been used, and are in no list. */
    int n_touched, n_committed, n_cached, n_active;
    struct list uncommitted, free, cached; /* The last is in order of release. */
    struct page **buckets;
    size_t bucket_mask;
};

struct cache *cache_new(const struct cache_config *config)
{
    struct cache *cache = xcalloc(1, sizeof *cache);
    cache->config = *config;
    cache->pages = xcalloc(config->n_pages, sizeof *cache->pages);
    list_init(&cache->uncommitted);
    list_init(&cache->free);
    list_init(&cache->cached);
    while (cache->bucket_mask + 1 < (size_t)config->n_pages)
        cache->bucket_mask = 2 * cache->bucket_mask + 1;
    cache->buckets = xcalloc(cache->bucket_mask + 1, sizeof *cache->buckets);
    return cache;
}

void cache_free(struct cache *cache)
{
    if (!cache)
        return;
    free(cache->pages);
    free(cache->buckets);
    free(cache);
}

struct cache_counts cache_count(const struct cache *cache)
{
    return (struct cache_counts){
        .pages = cache->config.n_pages,
        .free = cache->config.n_pages - cache->n_cached - cache->n_active,
        .cached = cache->n_cached,
        .active = cache->n_active,
        .committed = cache->n_committed,
    };
}

size_t cache_committed_bytes(const struct cache *cache)
{
    return cache->n_committed * cache->config.page_bytes;
}

static int n_committable(const struct cache *cache)
{
    size_t affordable = cache->config.budget->free_bytes / cache->config.page_bytes;
    return (int)MIN(affordable, (size_t)(cache->config.n_pages - cache->n_committed));
}

int cache_available(const struct cache *cache)
{
    return cache->n_committed - cache->n_active + n_committable(cache);
}

int cache_spare(const struct cache *cache)
{
    return cache_available(cache) - cache->n_cached;
}

/* The pointer in the index that leads to the page with this key, or that would. */
static struct page **slot_of(const struct cache *cache, const struct page_key *key)
{
    size_t hash;
    memcpy(&hash, key->bytes, sizeof hash);
    struct page **slot = &cache->buckets[hash & cache->bucket_mask];
    while (*slot && memcmp(&(*slot)->key, key, sizeof *key) != 0)
        slot = &(*slot)->next_in_bucket;
    return slot;
}

static void forget_key(struct cache *cache, struct page *page)
{
    if (page->has_key)
        *slot_of(cache, &page->key) = page->next_in_bucket;
    page->has_key = false;
}

/* Takes a committed page that is not active out of its list: a free one, or else by eviction. */
static struct page *take_committed(struct cache *cache)
{
    struct page *page =
        list_last(&cache->free, struct page, link) ?: list_first(&cache->cached, struct page, link);
    if (page) {
        cache->n_cached -= page->has_key;
        forget_key(cache, page);
        list_remove(&page->link);
    }
    return page;
}

static struct page *commit(struct cache *cache)
{
    cache->config.budget->free_bytes -= cache->config.page_bytes;
    cache->n_committed++;
    struct page *page = list_last(&cache->uncommitted, struct page, link);
    if (!page)
        return &cache->pages[cache->n_touched++];
    list_remove(&page->link);
    return page;
}

int32_t cache_allocate(struct cache *cache)
{
    bool grow = list_empty(&cache->free) && n_committable(cache) > 0;
    struct page *page = grow ? commit(cache) : take_committed(cache);
    assert(page);
    page->n_references = 1;
    cache->n_active++;
    return (int32_t)(page - cache->pages);
}

void cache_publish(struct cache *cache, int32_t page, const struct page_key *key)
{
    struct page **slot = slot_of(cache, key), *own = &cache->pages[page];
    assert(own->n_references > 0);
    if (*slot)
        return;
    assert(!own->has_key);
    own->key = *key;
    own->has_key = true;
    own->next_in_bucket = NULL;
    *slot = own;
}

int32_t cache_find(const struct cache *cache, const struct page_key *key)
{
    const struct page *page = *slot_of(cache, key);
    return page ? (int32_t)(page - cache->pages) : CACHE_MISS;
}

bool cache_is_active(const struct cache *cache, int32_t page)
{
    return cache->pages[page].n_references > 0;
}

void cache_retain(struct cache *cache, int32_t page)
{
    if (cache->pages[page].n_references++ == 0) {
        assert(cache->pages[page].has_key);
        list_remove(&cache->pages[page].link);
        cache->n_cached--;
        cache->n_active++;
    }
}

void cache_release(struct cache *cache, int32_t page, bool keep)
{
    struct page *own = &cache->pages[page];
    assert(own->n_references > 0);
    if (--own->n_references > 0)
        return;
    if (!keep)
        forget_key(cache, own);
    list_insert_before(own->has_key ? &cache->cached : &cache->free, &own->link);
    cache->n_cached += own->has_key;
    cache->n_active--;
}

bool cache_shrink(struct cache *cache)
{
    struct page *page = take_committed(cache);
    if (!page)
        return false;
    list_insert_before(&cache->uncommitted, &page->link);
    cache->n_committed--;
    cache->config.budget->free_bytes += cache->config.page_bytes;
    cache->config.release_memory(cache->config.context, (int)(page - cache->pages));
    return true;
}

/* The list's length, or -1 if one of its pages does not belong in it. */
static int count_idle(const struct list *list, bool has_key)
{
    int n = 0;
    list_for_each (struct page, page, list, link) {
        if (page->n_references != 0 || page->has_key != has_key)
            return -1;
        n++;
    }
    return n;
}

bool cache_is_consistent(const struct cache *cache, const int *references)
{
    int n_active = 0;
    for (int i = 0; i < cache->config.n_pages; i++) {
        const struct page *page = &cache->pages[i];
        if (page->n_references != references[i] ||
            page->has_key != (*slot_of(cache, &page->key) == page))
            return false;
        n_active += page->n_references > 0;
    }
    return n_active == cache->n_active && count_idle(&cache->cached, true) == cache->n_cached &&
           count_idle(&cache->free, false) == cache->n_committed - n_active - cache->n_cached &&
           count_idle(&cache->uncommitted, false) == cache->n_touched - cache->n_committed;
}
