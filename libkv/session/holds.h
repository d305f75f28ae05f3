/*
 * Which KV pages each owner (a session, pin or cache key) holds. Several owners may hold one page,
 * as forks do. An orphan is a page that has lost its last holder, and may be erased.
 *
 * store.h gives the rules for transactions.
 */
#pragma once

#include "libkv/cache/key.h"
#include "libkv/session/store.h"

/* The owner's pages, sorted by key. The caller frees them. */
struct keys store_holds_of(struct store *store, int64_t owner);

/* How many of `keys` the owner holds. */
size_t store_count_held(struct store *store, int64_t owner, const struct keys *keys);

/*
 * Records that `owner` holds `keys`. If `orphans` is not NULL, the owner's other holds are dropped,
 * and the pages that this orphans are appended.
 */
void store_hold(struct store *store, int64_t owner, const struct keys *keys, struct keys *orphans);

/*
 * Drops up to `limit` holds (-1 for any number) that the owner took when it had over `n_messages`
 * messages, or for which that number is not known. Appends their keys to `released`.
 */
void store_release_holds(struct store *store, int64_t owner, int64_t n_messages, int64_t limit,
                         struct keys *released);

/* Whether a session or a pin has this id. */
bool store_has_owner(struct store *store, int64_t owner);

/* Appends those of `keys` that no owner holds. */
void store_find_orphans(struct store *store, const struct keys *keys, struct keys *orphans);
