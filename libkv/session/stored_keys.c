#include "libkv/session/stored_keys.h"

#include <string.h>

#include "common/base/alloc.h"
#include "libkv/cache/retention.h"
#include "libkv/session/database.h"
#include "libkv/session/holds.h"

/* cached_reply_bytes in SQL, given REPLY_CACHE_REPLY_OVERHEAD_BYTES as the first parameter. */
#define REPLY_BYTES "?1 + coalesce(length(ids), 0) + coalesce(length(CAST(calls AS BLOB)), 0)"

void stored_keys_load(struct store *store, int64_t owner, int64_t cutoff_ms,
                      struct reply_cache *out)
{
    CLEANUP(query_end)
    struct query query = QUERY(store_database(store),
                               "SELECT digest, ids, calls, used_ms FROM replies"
                               " WHERE owner = ? AND +used_ms > ? ORDER BY digest",
                               SQL_INT(owner), SQL_INT(cutoff_ms));
    while (query_next(&query)) {
        size_t size;
        const void *digest = query_blob(&query, 0, &size);
        if (size != sizeof(struct checksum))
            continue;
        CLEANUP(cached_reply_free)
        struct cached_reply item = {.ids = query_tokens(&query, 1),
                                    .calls = query_text_copy(&query, 2),
                                    .used_ms = query_int(&query, 3)};
        memcpy(&item.digest, digest, size);
        reply_cache_add(out, &item);
    }
}

static bool remove_key(struct store *store, int64_t owner, struct keys *orphans)
{
    struct database *db = store_database(store);
    EXECUTE(db, "DELETE FROM replies WHERE owner = ?", SQL_INT(owner));
    store_hold(store, owner, &(struct keys){0}, orphans);
    return EXECUTE(db, "DELETE FROM cache_keys WHERE id = ?", SQL_INT(owner));
}

/* Removes all but the latest `n_kept` keys, and returns whether there were more. */
static bool trim_keys(struct store *store, int n_kept, struct keys *orphans)
{
    bool had_more = false;
    int64_t owner;
    while (
        (owner = query_number(QUERY(
             store_database(store),
             "SELECT id FROM cache_keys ORDER BY recency DESC LIMIT 1 OFFSET ?", SQL_INT(n_kept)))))
        had_more |= remove_key(store, owner, orphans);
    return had_more;
}

/* Also drops the key's oldest replies until the rest fit REPLY_CACHE_BYTES_MAX. */
static void add_reply(struct database *db, int64_t owner, const struct cached_reply *reply)
{
    CLEANUP(buf_free) struct buf ids = database_blob_of(&reply->ids);
    EXECUTE(db,
            "INSERT OR REPLACE INTO replies (owner, digest, ids, calls, used_ms)"
            " VALUES (?, ?, ?, ?, ?)",
            SQL_INT(owner), SQL_BLOB(&reply->digest, sizeof reply->digest),
            SQL_BLOB(ids.data, ids.size), SQL_TEXT(reply->calls), SQL_INT(reply->used_ms));
    EXECUTE(db,
            "DELETE FROM replies WHERE rowid IN (SELECT place FROM (SELECT rowid AS place,"
            " sum(" REPLY_BYTES ") OVER (ORDER BY rowid DESC) AS total"
            " FROM replies WHERE owner = ?2) WHERE total > ?3)",
            SQL_INT(REPLY_CACHE_REPLY_OVERHEAD_BYTES), SQL_INT(owner),
            SQL_INT(REPLY_CACHE_BYTES_MAX));
}

void stored_keys_record(struct store *store, const struct key_turn *turn, int64_t slack_ms,
                        const struct keys *pages, struct keys *orphans)
{
    struct database *db = store_database(store);
    int64_t owner = reply_cache_owner(turn->name);
    EXECUTE(db,
            "INSERT OR REPLACE INTO cache_keys (id, recency, used_ms, name)"
            " VALUES (?, (SELECT coalesce(max(recency), 0) + 1 FROM cache_keys), ?, ?)",
            SQL_INT(owner), SQL_INT(turn->used_ms), SQL_TEXT(turn->name));
    store_hold(store, owner, pages, orphans);
    trim_keys(store, REPLY_CACHE_KEYS_MAX, orphans);
    for (size_t i = 0; i < turn->resent->n; i++) {
        const struct cached_reply *resent = &turn->resent->items[i];
        if (turn->used_ms - resent->used_ms > slack_ms)
            EXECUTE(db, "UPDATE replies SET used_ms = ? WHERE owner = ? AND digest = ?",
                    SQL_INT(turn->used_ms), SQL_INT(owner),
                    SQL_BLOB(&resent->digest, sizeof resent->digest));
    }
    if (turn->reply)
        add_reply(db, owner, turn->reply);
}

bool stored_keys_exist(struct store *store)
{
    return query_number(QUERY(store_database(store), "SELECT 1 FROM cache_keys"));
}

bool stored_keys_remove(struct store *store, const char *name, struct keys *orphans)
{
    database_note_removal(store_database(store));
    return name ? remove_key(store, reply_cache_owner(name), orphans)
                : trim_keys(store, 0, orphans);
}

void stored_keys_list(struct store *store, struct key_summaries *out)
{
    struct database *db = store_database(store);
    CLEANUP(query_end)
    struct query query =
        QUERY(db,
              "SELECT id, name, used_ms, (SELECT count(*) FROM replies WHERE owner = id),"
              " (SELECT sum(" REPLY_BYTES ") FROM replies WHERE owner = id)"
              " FROM cache_keys ORDER BY recency DESC",
              SQL_INT(REPLY_CACHE_REPLY_OVERHEAD_BYTES));
    while (query_next(&query)) {
        GROW(out->items, out->capacity, out->n + 1);
        out->items[out->n++] =
            (struct key_summary){.name = query_text_copy(&query, 1),
                                 .used_ms = query_int(&query, 2),
                                 .n_replies = (int)query_int(&query, 3),
                                 .reply_bytes = query_int(&query, 4),
                                 .pages = store_holds_of(store, query_int(&query, 0))};
    }
}

static int64_t oldest_use(struct database *db)
{
    return query_number(QUERY(db,
                              "SELECT min(coalesce((SELECT min(used_ms) FROM cache_keys), ?1),"
                              " coalesce((SELECT min(used_ms) FROM replies), ?1))",
                              SQL_INT(INT64_MAX)));
}

int stored_keys_expire(struct store *store, int64_t cutoff_ms, struct keys *orphans,
                       int64_t *oldest_ms, struct error *error)
{
    struct database *db = store_database(store);
    *oldest_ms = INT64_MAX;
    if (!cutoff_ms || !store_exists(store))
        return 0;
    store_begin(store, false);
    int64_t oldest = oldest_use(db);
    int r = store_end(store, error);
    if (r >= 0 && oldest <= cutoff_ms) {
        store_begin(store, true);
        for (int64_t owner;
             (owner = query_number(
                  QUERY(db, "SELECT id FROM cache_keys WHERE used_ms <= ?", SQL_INT(cutoff_ms))));)
            remove_key(store, owner, orphans);
        EXECUTE(db, "DELETE FROM replies WHERE used_ms <= ?", SQL_INT(cutoff_ms));
        oldest = oldest_use(db);
        database_note_removal(db);
        r = store_end(store, error);
    }
    if (r < 0)
        keys_free(orphans);
    else
        *oldest_ms = oldest;
    return r;
}

/* `db` is NULL where there is no store. */
static void audit_page(struct database *db, struct audited_page *audited)
{
    const struct stored_page *page = &audited->page;
    if (db && query_number(QUERY(db, "SELECT 1 FROM holds WHERE key = ?",
                                 SQL_BLOB(&page->key, sizeof page->key))))
        audited->verdict = VERDICT_HELD;
    else if (page->held ||
             (page->owner && !(db && query_number(QUERY(db, "SELECT 1 FROM cache_keys WHERE id = ?",
                                                        SQL_INT(page->owner))))))
        audited->verdict = VERDICT_ERASE;
}

int stored_keys_audit(struct store *store, struct buf *pages, struct error *error)
{
    struct audited_page *all = (struct audited_page *)pages->data;
    size_t n = pages->size / sizeof *all;
    struct database *db = store_exists(store) ? store_database(store) : NULL;
    if (db)
        store_begin(store, false);
    for (size_t i = 0; i < n; i++)
        audit_page(db, &all[i]);
    int r = db ? store_end(store, error) : 0;
    for (size_t i = 0; r < 0 && i < n; i++)
        all[i].verdict = VERDICT_UNKNOWN;
    return r;
}
