/*
 * What is kept under a cache key, for a client that resends its conversation whole: how the replies
 * were generated, so that they get the same ids again. stored_keys.h and memory_keys.h keep them.
 *
 * It is only a cache. A tenant keeps its latest keys, and a key its latest replies. Each key and
 * each reply expires by its own last use, since many conversations may pass through one key.
 */
#pragma once

#include "cache/key.h"
#include "model/model.h"

enum {
    RECALL_KEYS_MAX = 64,
    RECALL_BYTES_MAX = 512 << 10, /* of one key's replies */
    RECALL_REPLY_OVERHEAD_BYTES = 64,
};

/* One reply. */
struct recollection {
    struct checksum digest; /* of the message, its place, and the tokenizer */
    struct tokens ids;
    char *calls; /* JSON, as the model wrote them; or NULL */
    int64_t used_ms;
    bool is_applied; /* recall_apply has found it among the messages. */
};

/* `message` was generated as `ids`, after `index` others. */
struct recollection recollection_of(const struct model *model, size_t index,
                                    struct json_object *message, const struct tokens *ids);
size_t recollection_bytes(const struct recollection *item);
void recollection_free(struct recollection *item);

/* A zeroed struct is empty. */
struct recall {
    struct recollection *items; /* in order of digest */
    size_t n, capacity;
};

void recall_free(struct recall *recall);

/* Adds a copy, in place of any reply with that digest. */
void recall_add(struct recall *recall, const struct recollection *item);
struct recollection *recall_find(const struct recall *recall, const struct checksum *digest);

/* The owner of a key's pages. */
int64_t recall_owner(const char *key);

/* Marks the messages that it knows for splicing. They then borrow from `recall`. */
void recall_apply(const struct recall *recall, const struct model *model,
                  struct json_object *messages);

/* Keeps only the digests and times, and only of the replies that were applied. */
void recall_keep_applied(struct recall *recall);

/* A request that has ended under a key. All of it is borrowed. */
struct key_turn {
    const char *name;
    int64_t used_ms;
    const struct recall *resent;      /* the earlier replies that its prompt had */
    const struct recollection *reply; /* or NULL */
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
