#include "libkv/session/memory_keys.h"

#include <string.h>

#include "common/base/alloc.h"

static struct memory_key *find(const struct memory_keys *keys, const char *name)
{
    for (size_t i = 0; i < keys->n; i++)
        if (strcmp(keys->items[i].name, name) == 0)
            return &keys->items[i];
    return NULL;
}

static struct memory_key take(struct memory_keys *keys, struct memory_key *key)
{
    struct memory_key taken = *key;
    memmove(key, key + 1, (--keys->n - (key - keys->items)) * sizeof *key);
    return taken;
}

static void drop(struct memory_keys *keys, struct memory_key *key)
{
    struct memory_key taken = take(keys, key);
    free(taken.name);
    reply_cache_free(&taken.replies);
}

void memory_keys_free(struct memory_keys *keys)
{
    while (keys->n > 0)
        drop(keys, &keys->items[keys->n - 1]);
    free(keys->items);
    *keys = (struct memory_keys){0};
}

void memory_keys_load(const struct memory_keys *keys, const char *name, struct reply_cache *out)
{
    const struct memory_key *key = find(keys, name);
    for (size_t i = 0; key && i < key->replies.n; i++)
        reply_cache_add(out, &key->replies.items[i]);
}

static size_t bytes_of(const struct reply_cache *replies)
{
    size_t bytes = 0;
    for (size_t i = 0; i < replies->n; i++)
        bytes += cached_reply_bytes(&replies->items[i]);
    return bytes;
}

static void drop_reply(struct reply_cache *replies, size_t index)
{
    struct cached_reply *item = &replies->items[index];
    cached_reply_free(item);
    memmove(item, item + 1, (--replies->n - index) * sizeof *item);
}

static void trim_replies(struct reply_cache *replies)
{
    for (size_t bytes = bytes_of(replies); replies->n > 0 && bytes > REPLY_CACHE_BYTES_MAX;) {
        size_t oldest = 0;
        for (size_t i = 1; i < replies->n; i++)
            if (replies->items[i].used_ms < replies->items[oldest].used_ms)
                oldest = i;
        bytes -= cached_reply_bytes(&replies->items[oldest]);
        drop_reply(replies, oldest);
    }
}

void memory_keys_record(struct memory_keys *keys, const struct key_turn *turn)
{
    struct memory_key *old = find(keys, turn->name);
    struct memory_key key =
        old ? take(keys, old) : (struct memory_key){.name = xstrdup(turn->name)};
    key.used_ms = turn->used_ms;
    for (size_t i = 0; i < turn->resent->n; i++) {
        struct cached_reply *own = reply_cache_find(&key.replies, &turn->resent->items[i].digest);
        if (own)
            own->used_ms = turn->used_ms;
    }
    if (turn->reply) {
        reply_cache_add(&key.replies, turn->reply);
        trim_replies(&key.replies);
    }
    if (keys->n == REPLY_CACHE_KEYS_MAX)
        drop(keys, &keys->items[0]);
    GROW(keys->items, keys->capacity, keys->n + 1);
    keys->items[keys->n++] = key;
}

bool memory_keys_remove(struct memory_keys *keys, const char *name)
{
    struct memory_key *key = find(keys, name);
    if (key)
        drop(keys, key);
    return key;
}

int64_t memory_keys_expire(struct memory_keys *keys, int64_t cutoff_ms)
{
    int64_t oldest_ms = INT64_MAX;
    for (size_t i = keys->n; i-- > 0;) {
        struct memory_key *key = &keys->items[i];
        if (key->used_ms <= cutoff_ms) {
            drop(keys, key);
            continue;
        }
        oldest_ms = MIN(oldest_ms, key->used_ms);
        for (size_t j = key->replies.n; j-- > 0;) {
            if (key->replies.items[j].used_ms <= cutoff_ms)
                drop_reply(&key->replies, j);
            else
                oldest_ms = MIN(oldest_ms, key->replies.items[j].used_ms);
        }
    }
    return oldest_ms;
}

void memory_keys_list(const struct memory_keys *keys, struct key_summaries *out)
{
    for (size_t i = keys->n; i-- > 0;) {
        const struct memory_key *key = &keys->items[i];
        GROW(out->items, out->capacity, out->n + 1);
        out->items[out->n++] = (struct key_summary){.name = xstrdup(key->name),
                                                    .in_memory = true,
                                                    .used_ms = key->used_ms,
                                                    .n_replies = (int)key->replies.n,
                                                    .reply_bytes = bytes_of(&key->replies)};
    }
}
