/* Hard pins: sets of pages that stay in their pools, within a budget. */
#pragma once

#include "cache/cache.h"

/*
 * Gives the pin `id`, new or not, the pages of `cache` that have these keys. If all pins together
 * would then pass `limit` bytes, nothing changes. Returns what they take, or would.
 */
size_t pins_set(struct list *pins, int64_t id, struct cache *cache, const struct keys *keys,
                size_t limit);

struct pin_size {
    int64_t id;
    size_t bytes;
};

/* Appends a struct pin_size for each. */
void pins_list(const struct list *pins, struct buf *out);

void pins_remove(struct list *pins, int64_t id);

/* Those in a cache that is about to go. */
void pins_remove_from(struct list *pins, const struct cache *cache);
