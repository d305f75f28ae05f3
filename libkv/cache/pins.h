/*
 * Hard pins: named sets of pages that are never evicted from their pool, within a budget. `pins` is
 * a list head that the engine thread owns.
 */
#pragma once

#include "libkv/cache/cache.h"

/* Why a pin was refused: the bytes that pins would take, and their limit. Zeroed if accepted. */
struct pin_excess {
    uint64_t bytes, limit;
    bool is_own; /* The limit is the tenant's own, not the limit on all pins. */
};

/* Checks a tenant's pinned bytes against its own limit, and all tenants' against `limit`. */
struct pin_excess pins_check(const struct account *account, size_t own_bytes, size_t all_bytes,
                             size_t limit);

/*
 * Creates or replaces pin `id` with the pages of `cache` that have these keys. Changes nothing if
 * all pins together would exceed `limit` bytes, or the tenant's pins would exceed its own limit.
 */
struct pin_excess pins_set(struct list *pins, struct account *account, int64_t id,
                           struct cache *cache, const struct keys *keys, size_t limit);

struct pin_size {
    int64_t id;
    size_t bytes;
};

/* Appends a struct pin_size for each of the tenant's pins. */
void pins_list(const struct list *pins, const struct account *account, struct buf *out);

void pins_remove(struct list *pins, struct account *account, int64_t id);

/* Removes every pin in a pool that is about to be emptied. */
void pins_remove_from(struct list *pins, const struct cache *cache);
