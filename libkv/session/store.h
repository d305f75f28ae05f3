/*
 * A tenant's store, sessions.db: what must never be lost. It has sessions with their transcripts
 * (session.h), pins (pins.h) and cache keys (stored_keys.h). Each of those is an owner, with an id
 * that no other owner has, and the store records which KV pages each owner holds (holds.h).
 *
 * One thread at a time may use a store. Unless their comments say otherwise, functions that take a
 * store are called between store_begin and store_end, and return no error: store_end reports the
 * first failure, and rolls the transaction back.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

struct store_limits {
    int n_sessions;
    uint64_t bytes;
};

struct store;

/* The file is made by the first write, and is open only during a transaction. */
struct store *store_new(const char *folder);
void store_free(struct store *store);

/* These three are called outside a transaction. */
bool store_exists(const struct store *store);

/* Whether the file has been deleted or replaced since the last call. */
bool store_was_replaced(struct store *store);

/* Refuses a file from a later release, as any transaction would. */
int store_check_version(struct store *store, struct error *error);

void store_begin(struct store *store, bool writes);
int store_end(struct store *store, struct error *error);

/* Fails with EDQUOT unless the limits allow `n_bytes` more and, if asked, one more session. */
void store_check_room(struct store *store, const struct store_limits *limits, bool for_session,
                      size_t n_bytes);

/* For the files of this folder. */
struct database *store_database(struct store *store);

/* Hashes bytes to an owner's id, which is positive and the same on every machine. */
int64_t store_owner_id(const void *bytes, size_t size);
