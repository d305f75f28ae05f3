#include "libkv/session/holds.h"

#include <string.h>

#include "common/base/alloc.h"
#include "libkv/session/database.h"

static int by_bytes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct page_key));
}

struct keys store_holds_of(struct store *store, int64_t owner)
{
    CLEANUP(query_end)
    struct query query =
        QUERY(store_database(store), "SELECT key FROM holds WHERE owner = ? ORDER BY key",
              SQL_INT(owner));
    struct keys keys = {0};
    while (query_next(&query)) {
        size_t size;
        const struct page_key *key = query_blob(&query, 0, &size);
        if (size == sizeof *key)
            keys_add(&keys, key);
    }
    return keys;
}

static const struct page_key *find_sorted(const struct keys *keys, const struct page_key *key)
{
    return keys->n ? bsearch(key, keys->items, keys->n, sizeof *key, by_bytes) : NULL;
}

size_t store_count_held(struct store *store, int64_t owner, const struct keys *keys)
{
    CLEANUP(keys_free) struct keys held = store_holds_of(store, owner);
    size_t n = 0;
    for (size_t i = 0; i < keys->n; i++)
        n += find_sorted(&held, &keys->items[i]) != NULL;
    return n;
}

void store_hold(struct store *store, int64_t owner, const struct keys *keys, struct keys *orphans)
{
    CLEANUP(keys_free) struct keys old = store_holds_of(store, owner);
    CLEANUP(keys_free) struct keys dropped = {0};
    CLEANUP(freep) bool *stays = xcalloc(old.n + 1, sizeof *stays);
    for (size_t i = 0; i < keys->n; i++) {
        const struct page_key *key = &keys->items[i];
        const struct page_key *known = find_sorted(&old, key);
        if (known)
            stays[known - old.items] = true;
        else
            EXECUTE(store_database(store),
                    "INSERT OR IGNORE INTO holds VALUES (?1, ?2, (SELECT n_messages FROM sessions"
                    " WHERE id = ?1))",
                    SQL_INT(owner), SQL_BLOB(key, sizeof *key));
    }
    for (size_t i = 0; orphans && i < old.n; i++) {
        if (stays[i])
            continue;
        EXECUTE(store_database(store), "DELETE FROM holds WHERE owner = ? AND key = ?",
                SQL_INT(owner), SQL_BLOB(&old.items[i], sizeof *old.items));
        keys_add(&dropped, &old.items[i]);
    }
    store_find_orphans(store, &dropped, orphans);
}

void store_release_holds(struct store *store, int64_t owner, int64_t n_messages, int64_t limit,
                         struct keys *released)
{
    struct database *db = store_database(store);
    size_t first = released->n, size;
    struct query query = QUERY(
        db,
        "SELECT key FROM holds WHERE owner = ? AND (n_messages IS NULL OR n_messages > ?) LIMIT ?",
        SQL_INT(owner), SQL_INT(n_messages), SQL_INT(limit));
    while (query_next(&query)) {
        const struct page_key *key = query_blob(&query, 0, &size);
        if (size == sizeof *key)
            keys_add(released, key);
    }
    query_end(&query);
    for (size_t i = first; i < released->n; i++)
        EXECUTE(db, "DELETE FROM holds WHERE owner = ? AND key = ?", SQL_INT(owner),
                SQL_BLOB(&released->items[i], sizeof *released->items));
}

bool store_has_owner(struct store *store, int64_t owner)
{
    return query_number(
        QUERY(store_database(store),
              "SELECT 1 FROM sessions WHERE id = ?1 UNION SELECT 1 FROM pins WHERE id = ?1",
              SQL_INT(owner)));
}

void store_find_orphans(struct store *store, const struct keys *keys, struct keys *orphans)
{
    for (size_t i = 0; i < keys->n; i++) {
        CLEANUP(query_end)
        struct query query = QUERY(store_database(store), "SELECT 1 FROM holds WHERE key = ?",
                                   SQL_BLOB(&keys->items[i], sizeof *keys->items));
        if (!query_next(&query))
            keys_add(orphans, &keys->items[i]);
    }
}
