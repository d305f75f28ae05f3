/*
 * What is kept under a cache key, for a client that resends its conversation whole: the pages, as a
 * session holds them, and how the replies were generated, so that they get the same ids again.
 *
 * It is only a cache. A tenant keeps its latest keys, and a key its latest replies.
 */
#pragma once

#include "model/model.h"
#include "session/store.h"

enum { RECALL_KEYS_MAX = 64, RECALL_BYTES_MAX = 512 << 10 /* of one key's replies */ };

struct recall {
    struct recollection {
        struct checksum digest; /* of the message, its place, and the tokenizer */
        struct tokens ids;
        struct json_object *calls; /* as the model wrote them */
    } * items;
    size_t n, capacity;
};

void recall_free(struct recall *recall);

/* The owner of a key's pages. */
int64_t recall_owner(const char *key);

/* Marks the messages that it knows for splicing. They then borrow from `recall`. */
void recall_apply(const struct recall *recall, const struct model *model,
                  struct json_object *messages);

/* These go in a transaction. Pages that are nobody's any more are appended to `orphans`. */

void recall_load(struct store *store, int64_t owner, struct recall *out);
void recall_hold(struct store *store, int64_t owner, const struct keys *pages,
                 struct keys *orphans);

/* `message` was generated as `ids`, after `index` others. */
void recall_add(struct store *store, int64_t owner, const struct model *model, size_t index,
                struct json_object *message, const struct tokens *ids);

/* Forgets all but the latest `n_kept` keys. */
void recall_trim(struct store *store, int n_kept, struct keys *orphans);
