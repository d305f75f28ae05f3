/*
 * Cache keys in a tenant's store: their replies, the pages that they hold as a session does, and
 * their expiry. Pages that no owner holds any more are appended to `orphans`.
 */
#pragma once

#include "libkv/session/reply_cache.h"
#include "libkv/session/store.h"

/* These are called within a transaction. */

/* Adds the key's replies that were used after `cutoff_ms`. */
void stored_keys_load(struct store *store, int64_t owner, int64_t cutoff_ms,
                      struct reply_cache *out);

/*
 * Records a finished request, after which the key holds exactly `pages`. To save writes, a resent
 * reply's time of use is updated only if it is more than `slack_ms` behind.
 */
void stored_keys_record(struct store *store, const struct key_turn *turn, int64_t slack_ms,
                        const struct keys *pages, struct keys *orphans);

bool stored_keys_exist(struct store *store);

/* Removes one key or, for NULL, all. Returns whether there was any. */
bool stored_keys_remove(struct store *store, const char *name, struct keys *orphans);

/* Appends the keys, the most recently used first. */
void stored_keys_list(struct store *store, struct key_summaries *out);

/* These make their own transactions, and never create the store's file. */

/*
 * Removes the keys and replies that have not been used after `cutoff_ms`. Sets `oldest_ms` to the
 * earliest last use among those that remain, or INT64_MAX.
 */
int stored_keys_expire(struct store *store, int64_t cutoff_ms, struct keys *orphans,
                       int64_t *oldest_ms, struct error *error);

/*
 * Gives a verdict on each struct audited_page of `pages`. A page that no owner holds is to be
 * erased if its file is marked as held, or names an owner other than an existing cache key.
 */
int stored_keys_audit(struct store *store, struct buf *pages, struct error *error);
