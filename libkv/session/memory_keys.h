/*
 * A tenant's cache keys under `in_memory` retention, whose requests must leave nothing on disk.
 * Such a key holds no pages. Only the event loop's thread uses these.
 */
#pragma once

#include "libkv/session/reply_cache.h"

/* A zeroed struct is empty. */
struct memory_keys {
    struct memory_key {
        char *name;
        int64_t used_ms;
        struct reply_cache replies;
    } * items; /* the least recently used first */
    size_t n, capacity;
};

void memory_keys_free(struct memory_keys *keys);

/* Adds copies of the key's replies to `out`. */
void memory_keys_load(const struct memory_keys *keys, const char *name, struct reply_cache *out);

/* Records a finished request. Over the limits, the least recently used keys and replies go. */
void memory_keys_record(struct memory_keys *keys, const struct key_turn *turn);

/* False if there is no such key. */
bool memory_keys_remove(struct memory_keys *keys, const char *name);

/*
 * Drops the keys and replies that have not been used after `cutoff_ms`. Returns the earliest last
 * use among those that remain, or INT64_MAX.
 */
int64_t memory_keys_expire(struct memory_keys *keys, int64_t cutoff_ms);

/* Appends the keys, the most recently used first. */
void memory_keys_list(const struct memory_keys *keys, struct key_summaries *out);
