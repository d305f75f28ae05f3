/* Hard pins: sets of pages that stay in their pools, within a budget. */
#pragma once

#include "libkv/cache/cache.h"

/* Zeroed, or what some pins would have taken and may not. */
struct pin_excess {
    uint64_t bytes, limit;
    bool is_own; /* the account's limit, rather than everyone's */
};

struct pin_excess pins_check(const struct account *account, size_t own_bytes, size_t all_bytes,
                             size_t limit);

/*
 * Gives the pin `id`, new or not, the pages of `cache` that have these keys. If all pins together
 * would then pass `limit` bytes, or the account's its own limit, nothing changes.
 */
struct pin_excess pins_set(struct list *pins, struct account *account, int64_t id,
                           struct cache *cache, const struct keys *keys, size_t limit);

struct pin_size {
    int64_t id;
    size_t bytes;
};

/* Appends a struct pin_size for each. */
void pins_list(const struct list *pins, const struct account *account, struct buf *out);

void pins_remove(struct list *pins, struct account *account, int64_t id);

/* Those in a cache that is about to go. */
void pins_remove_from(struct list *pins, const struct cache *cache);
