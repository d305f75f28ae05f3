#include "libkv/cache/pins.h"

#include "common/base/alloc.h"

struct pin {
    struct list link;
    const struct account *account;
    int64_t id;
    struct cache *cache;
    size_t n_pages;
    int32_t pages[];
};

static struct pin *find(const struct list *pins, struct account *account, int64_t id)
{
    list_for_each (struct pin, pin, pins, link)
        if (pin->account == account && pin->id == id)
            return pin;
    return NULL;
}

/* Goes from the last page to the first, the order in which sequences release pages. */
static void apply(const struct pin *pin, void (*change)(struct cache *cache, int32_t page))
{
    for (size_t i = pin ? pin->n_pages : 0; i-- > 0;)
        change(pin->cache, pin->pages[i]);
}

static void release(struct cache *cache, int32_t page)
{
    cache_release(cache, page, 0);
}

static void pin_free(struct pin *pin)
{
    if (!pin)
        return;
    apply(pin, cache_unpin);
    list_remove(&pin->link);
    free(pin);
}

struct pin_excess pins_check(const struct account *account, size_t own_bytes, size_t all_bytes,
                             size_t limit)
{
    uint64_t own_limit = account->pin_limit;
    if (own_bytes > own_limit)
        return (struct pin_excess){own_bytes, own_limit, true};
    return all_bytes > limit ? (struct pin_excess){all_bytes, limit, false}
                             : (struct pin_excess){0};
}

struct pin_excess pins_set(struct list *pins, struct account *account, int64_t id,
                           struct cache *cache, const struct keys *keys, size_t limit)
{
    struct pin *old = find(pins, account, id),
               *pin = xmalloc(sizeof *pin + keys->n * sizeof *pin->pages);
    *pin = (struct pin){.account = account, .id = id, .cache = cache};
    list_insert_before(pins, &pin->link);
    for (size_t i = 0; i < keys->n; i++)
        if ((pin->pages[pin->n_pages] = cache_find(cache, &keys->items[i])) != CACHE_MISS)
            pin->n_pages++;
    apply(pin, cache_pin);

    /*
     * The old and new pins may share pages, so measure the total by unpinning the old pin for a
     * moment. The extra references keep its pages in place meanwhile.
     */
    apply(old, cache_retain);
    apply(old, cache_unpin);
    struct pin_excess excess = pins_check(account, account->pinned_bytes,
                                          cache_config(cache)->budget->pinned_bytes, limit);
    apply(old, cache_pin);
    apply(old, release);

    pin_free(excess.bytes ? pin : old);
    return excess;
}

void pins_list(const struct list *pins, const struct account *account, struct buf *out)
{
    list_for_each (struct pin, pin, pins, link) {
        struct pin_size size = {pin->id, pin->n_pages * cache_config(pin->cache)->page_bytes};
        if (pin->account == account)
            buf_add(out, &size, sizeof size);
    }
}

void pins_remove(struct list *pins, struct account *account, int64_t id)
{
    pin_free(find(pins, account, id));
}

void pins_remove_from(struct list *pins, const struct cache *cache)
{
    list_for_each (struct pin, pin, pins, link)
        if (pin->cache == cache)
            pin_free(pin);
}
