/*
 * Cache keys in a tenant's store: their replies, the pages that they hold as a session does, and
 * their expiry. Pages that are nobody's any more are appended to `orphans`.
 */
#pragma once

#include "libkv/session/reply_cache.h"
#include "libkv/session/store.h"

/* These go in a transaction. */

/* Adds the key's replies that were used after `cutoff_ms`. */
void stored_keys_load(struct store *store, int64_t owner, int64_t cutoff_ms,
                      struct reply_cache *out);

/* A resent reply's time is rewritten only if it is more than `slack_ms` behind. */
void stored_keys_keep(struct store *store, const struct key_turn *turn, int64_t slack_ms,
                      const struct keys *pages, struct keys *orphans);

bool stored_keys_exist(struct store *store);

/* Removes one key or, for NULL, all. Returns whether there was any. */
bool stored_keys_remove(struct store *store, const char *name, struct keys *orphans);

/* Appends them, the last used first. */
void stored_keys_list(struct store *store, struct key_summaries *out);

/* These make their own transactions, and make no store where there is none. */

/* Removes what was last used by `cutoff_ms`. `oldest_ms` is the earliest use of the rest, or
 * INT64_MAX. */
int stored_keys_expire(struct store *store, int64_t cutoff_ms, struct keys *orphans,
                       int64_t *oldest_ms, struct error *error);

/*
 * Gives a verdict on each struct audited_page of `pages`. A page is erased if it is marked as held
 * and nobody holds it, or if it is left from a session, a pin, or a key that has gone.
 */
int stored_keys_audit(struct store *store, struct buf *pages, struct error *error);
