#include "libkv/session/store.h"

#include <endian.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/checksum.h"
#include "common/base/units.h"
#include "libkv/session/database.h"

/*
 * The schema, as the migrations that build it. Users keep these files, so a released migration
 * never changes, and each change of the schema is a new one.
 *
 * holds.n_messages is how many messages the session had when it first held the page, so the page
 * depends on no later message. It is NULL where that is not known, and for pins and cache keys.
 * `recency` orders rows by their last use, whatever the clock has done.
 */
static const char *const migrations[] = {
    "CREATE TABLE sessions (id INTEGER PRIMARY KEY, revision INTEGER NOT NULL, name TEXT NOT NULL,"
    " model TEXT, n_turns INTEGER NOT NULL, n_messages INTEGER NOT NULL, n_tokens INTEGER NOT NULL,"
    " pinned INTEGER NOT NULL, created_ms INTEGER NOT NULL, used_ms INTEGER NOT NULL,"
    " recency INTEGER NOT NULL);"
    "CREATE UNIQUE INDEX sessions_by_name ON sessions (name);"
    "CREATE INDEX sessions_by_recency ON sessions (recency);"
    "CREATE INDEX pinned_sessions ON sessions (name) WHERE pinned;"
    "CREATE TABLE messages (session INTEGER NOT NULL, position INTEGER NOT NULL,"
    " json TEXT NOT NULL, ids BLOB, tokenizer TEXT, PRIMARY KEY (session, position));"
    "CREATE TABLE pins (id INTEGER PRIMARY KEY, name TEXT NOT NULL, model TEXT,"
    " n_tokens INTEGER NOT NULL, expires_ms INTEGER NOT NULL, input TEXT NOT NULL);"
    "CREATE TABLE holds (owner INTEGER NOT NULL, key BLOB NOT NULL, PRIMARY KEY (owner, key))"
    " WITHOUT ROWID;"
    "CREATE INDEX holds_by_key ON holds (key);",
    "ALTER TABLE pins ADD COLUMN published INTEGER NOT NULL DEFAULT 0",
    "CREATE TABLE cache_keys (id INTEGER PRIMARY KEY, recency INTEGER NOT NULL);"
    "CREATE TABLE replies (owner INTEGER NOT NULL, digest BLOB NOT NULL, ids BLOB, calls TEXT,"
    " PRIMARY KEY (owner, digest));",
    "ALTER TABLE cache_keys ADD COLUMN used_ms INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE cache_keys ADD COLUMN name TEXT;"
    "UPDATE cache_keys SET used_ms = 1000 * strftime('%s', 'now');"
    "ALTER TABLE replies ADD COLUMN used_ms INTEGER NOT NULL DEFAULT 0;"
    "UPDATE replies SET used_ms = (SELECT max(used_ms) FROM cache_keys) WHERE owner IN"
    " (SELECT id FROM cache_keys);"
    "CREATE INDEX replies_by_use ON replies (used_ms);"
    "ALTER TABLE sessions ADD COLUMN model_path TEXT;"
    "ALTER TABLE holds ADD COLUMN n_messages INTEGER;",
    NULL,
};

static const struct schema schema = {0x6b767364 /* "kvsd" */, migrations};

struct store {
    struct database *db;
};

struct store *store_new(const char *folder)
{
    CLEANUP(freep) char *path = xasprintf("%s/sessions.db", folder);
    struct store store = {.db = database_new(path, &schema)};
    return xmemdup(&store, sizeof store);
}

int store_check_version(struct store *store, struct error *error)
{
    return database_check_version(store->db, error);
}

void store_free(struct store *store)
{
    if (store)
        database_free(store->db);
    free(store);
}

bool store_exists(const struct store *store)
{
    return database_exists(store->db);
}

bool store_was_replaced(struct store *store)
{
    return database_was_replaced(store->db);
}

struct database *store_database(struct store *store)
{
    return store->db;
}

void store_begin(struct store *store, bool writes)
{
    database_begin(store->db, writes);
}

int store_end(struct store *store, struct error *error)
{
    int r = database_end(store->db, error);
    return r == -ENOSPC ? -EIO : r;
}

void store_check_room(struct store *store, const struct store_limits *limits, bool for_session,
                      size_t n_bytes)
{
    if (for_session && limits->n_sessions < INT_MAX &&
        query_number(QUERY(store->db, "SELECT count(*) FROM sessions")) >= limits->n_sessions)
        database_fail(store->db, EDQUOT,
                      "you have %d sessions, which is your max-sessions; see `kvctl session rm`",
                      limits->n_sessions);
    uint64_t used = limits->bytes < UINT64_MAX ? database_bytes(store->db) : 0;
    if (used + n_bytes > limits->bytes)
        database_fail(store->db, EDQUOT,
                      "your sessions take %s, this would add %s, and your max-disk is %s; see "
                      "`kvctl session rm`",
                      units_size(used).text, units_size(n_bytes).text,
                      units_size(limits->bytes).text);
}

int64_t store_owner_id(const void *bytes, size_t size)
{
    uint64_t id;
    memcpy(&id, checksum_extend((struct checksum){0}, bytes, size).bytes, sizeof id);
    return (int64_t)(le64toh(id) >> 1 | 1);
}
