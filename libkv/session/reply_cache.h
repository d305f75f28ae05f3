/*
 * The reply token cache. A client that resends its whole conversation under a cache key has no
 * transcript in the store, so this cache remembers the ids that the key's replies were generated
 * as. A reply that comes back is found by a digest of its content, and is spliced into the prompt
 * with those ids (chat/splice.h). stored_keys.h and memory_keys.h keep the replies between
 * requests.
 *
 * A tenant keeps its latest keys, and a key its latest replies. Each key and each reply expires by
 * its own last use, since many conversations may pass through one key.
 */
#pragma once

#include "libkv/cache/key.h"
#include "libkv/chat/chat_model.h"

enum {
    REPLY_CACHE_KEYS_MAX = 64,         /* of one tenant */
    REPLY_CACHE_BYTES_MAX = 512 << 10, /* of one key's replies */
    REPLY_CACHE_REPLY_OVERHEAD_BYTES = 64,
};

struct cached_reply {
    struct checksum digest; /* of the message, its index, and the tokenizer */
    struct tokens ids;
    char *calls; /* as JSON text, with arguments as the model wrote them; or NULL */
    int64_t used_ms;
    bool is_applied; /* reply_cache_apply has found the reply among the messages. */
};

/* The entry for `message`, which was generated as `ids` after `index` other messages. */
struct cached_reply cached_reply_of(const struct chat_model *model, size_t index,
                                    const struct message *message, const struct tokens *ids);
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

/* A cache key's id as an owner of pages. */
int64_t reply_cache_owner(const char *key);

/* Sets the ids of each message that is in the cache, borrowed from it. `messages` may be NULL. */
void reply_cache_apply(const struct reply_cache *reply_cache, const struct chat_model *model,
                       struct messages *messages);

/* Once the prompt is made: frees all but the digests and times of the replies that were applied. */
void reply_cache_keep_applied(struct reply_cache *reply_cache);

/* A finished request under a cache key. All pointers are borrowed. */
struct key_turn {
    const char *name;
    int64_t used_ms;
    const struct reply_cache *resent; /* the earlier replies that its prompt had */
    const struct cached_reply *reply; /* or NULL */
};

/* For `kvctl cache list`. A zeroed struct is empty. */
struct key_summaries {
    struct key_summary {
        char *name; /* NULL for a key from a store of version 3 */
        bool in_memory;
        int64_t used_ms;
        int n_replies;
        uint64_t reply_bytes;
        struct keys pages; /* that the key holds */
    } * items;
    size_t n, capacity;
};

void key_summaries_free(struct key_summaries *keys);
