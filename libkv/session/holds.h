/* Which KV pages each session, pin and cache key holds. Call these within a transaction. */
#pragma once

#include "libkv/session/store.h"

/* Sorted. The caller frees them. */
struct keys store_holds_of(struct store *store, int64_t owner);

/*
 * Records that `owner` holds `keys`: as well as what it did or, given `orphans`, instead, with
 * those appended that nobody holds any more. Returns how many of them it held already.
 */
size_t store_hold(struct store *store, int64_t owner, const struct keys *keys,
                  struct keys *orphans);
bool store_has_owner(struct store *store, int64_t owner);

/* Appends those of `keys` that nobody holds. */
void store_find_orphans(struct store *store, const struct keys *keys, struct keys *orphans);
