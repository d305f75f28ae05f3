/*
 * What is kept under a cache key, for a client that resends its conversation whole: how the replies
 * were generated, so that they get the same ids again. stored_keys.h and memory_keys.h keep them.
 *
 * It is only a cache. A tenant keeps its latest keys, and a key its latest replies. Each key and
 * each reply expires by its own last use, since many conversations may pass through one key.
 */
#pragma once

#include "libkv/cache/key.h"
#include "libkv/chat/chat_model.h"

enum {
    REPLY_CACHE_KEYS_MAX = 64,
    REPLY_CACHE_BYTES_MAX = 512 << 10, /* of one key's replies */
    REPLY_CACHE_REPLY_OVERHEAD_BYTES = 64,
};

/* One reply. */
struct cached_reply {
    struct checksum digest; /* of the message, its place, and the tokenizer */
    struct tokens ids;
    char *calls; /* JSON, as the model wrote them; or NULL */
    int64_t used_ms;
    bool is_applied; /* recall_apply has found it among the messages. */
};

/* `message` was generated as `ids`, after `index` others. */
struct cached_reply cached_reply_of(const struct chat_model *model, size_t index,
                                    struct json_object *message, const struct tokens *ids);
size_t cached_reply_bytes(const struct cached_reply *item);
void cached_reply_free(struct cached_reply *item);

/* A zeroed struct is empty. */
struct reply_cache {
    struct cached_reply *items; /* in order of digest */
    size_t n, capacity;
};

void reply_cache_free(struct reply_cache *reply_cache);

/* Adds a copy, in place of any reply with that digest. */
void reply_cache_add(struct reply_cache *reply_cache, const struct cached_reply *item);
struct cached_reply *reply_cache_find(const struct reply_cache *reply_cache,
                                      const struct checksum *digest);

/* The owner of a key's pages. */
int64_t reply_cache_owner(const char *key);

/* Marks the messages that it knows for splicing. They then borrow from `recall`. */
void reply_cache_apply(const struct reply_cache *reply_cache, const struct chat_model *model,
                       struct json_object *messages);

/* Keeps only the digests and times, and only of the replies that were applied. */
void reply_cache_keep_applied(struct reply_cache *reply_cache);

/* A request that has ended under a key. All of it is borrowed. */
struct key_turn {
    const char *name;
    int64_t used_ms;
    const struct reply_cache *resent; /* the earlier replies that its prompt had */
    const struct cached_reply *reply; /* or NULL */
};

/* A zeroed struct is empty. */
struct key_summaries {
    struct key_summary {
        char *name; /* NULL for a key from a store of version 3 */
        bool in_memory;
        int64_t used_ms;
        int n_replies;
        uint64_t reply_bytes;
        struct keys pages; /* that it holds */
    } * items;
    size_t n, capacity;
};

void key_summaries_free(struct key_summaries *keys);
