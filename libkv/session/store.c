#include "session/store.h"

#include <endian.h>
#include <errno.h>
#include <limits.h>
#include <sys/random.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/units.h"
#include "session/database.h"

/* Users keep these files. A released migration never changes; a change is a new one. */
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

struct database *store_database(struct store *store)
{
    return store->db;
}

void store_scrub_at_end(struct store *store)
{
    database_note_removal(store->db);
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

static char *copy_of(const char *text)
{
    return text ? xstrdup(text) : NULL;
}

/* Positive, and the same on every machine. */
static int64_t id_from(const void *bytes, size_t size)
{
    uint64_t id;
    memcpy(&id, checksum_extend((struct checksum){0}, bytes, size).bytes, sizeof id);
    return (int64_t)(le64toh(id) >> 1 | 1);
}

struct session session_new(const char *name)
{
    int64_t now = clock_unix_ms(), noise[3] = {now, clock_ns()};
    if (getrandom(&noise[2], sizeof noise[2], 0) < 0)
        noise[2] = getpid();
    return (struct session){
        .id = id_from(noise, sizeof noise), .name = xstrdup(name), .created_ms = now};
}

void session_free(struct session *session)
{
    free(session->name);
    free(session->model);
    *session = (struct session){0};
}

#define SESSIONS                                                                                   \
    "SELECT id, revision, name, model, n_turns, n_messages, n_tokens, pinned, created_ms, used_ms" \
    " FROM sessions "

static struct session session_of(const struct query *row)
{
    return (struct session){
        query_int(row, 0),           query_int(row, 1),      xstrdup(query_text(row, 2) ?: ""),
        copy_of(query_text(row, 3)), (int)query_int(row, 4), (int)query_int(row, 5),
        (int)query_int(row, 6),      query_int(row, 7),      query_int(row, 8),
        query_int(row, 9),
    };
}

bool store_find(struct store *store, const char *name, struct session *out)
{
    CLEANUP(query_end)
    struct query query = name ? QUERY(store->db, SESSIONS "WHERE name = ?", SQL_TEXT(name))
                              : QUERY(store->db, SESSIONS "ORDER BY recency DESC LIMIT 1");
    if (!query_next(&query))
        return false;
    *out = session_of(&query);
    return true;
}

void store_backdate(struct store *store, struct session *session, int64_t created_ms,
                    int64_t used_ms)
{
    session->created_ms = MIN(created_ms, session->created_ms);
    session->used_ms = MIN(used_ms, session->used_ms);
    EXECUTE(store->db,
            "UPDATE sessions SET created_ms = ?1, used_ms = ?2, recency = (SELECT"
            " coalesce(max(recency), 0) + 1 FROM sessions WHERE used_ms <= ?2 AND id != ?3)"
            " WHERE id = ?3",
            SQL_INT(session->created_ms), SQL_INT(session->used_ms), SQL_INT(session->id));
    EXECUTE(store->db,
            "UPDATE sessions SET recency = recency + 1 WHERE id != ?1"
            " AND recency >= (SELECT recency FROM sessions WHERE id = ?1)",
            SQL_INT(session->id));
}

size_t store_list(struct store *store, struct session **out)
{
    CLEANUP(query_end) struct query query = QUERY(store->db, SESSIONS "ORDER BY recency DESC");
    size_t n = 0, capacity = 0;
    for (*out = NULL; query_next(&query); n++)
        GROW(*out, capacity, n + 1)[n] = session_of(&query);
    return n;
}

static struct json_object *json_of(struct store *store, const struct query *row, int column,
                                   const char *owner, size_t *size)
{
    struct json_object *json;
    struct error error;
    const char *text = query_blob(row, column, size);
    if (json_parse(text ?: "", *size, &json, &error) < 0)
        database_fail(store->db, EIO, "what is stored for '%s' is damaged: %s", owner,
                      error.message);
    return json;
}

static struct generated generated_of(const struct query *row)
{
    struct generated generated = {.ids = query_tokens(row, 1)};
    strncat(generated.tokenizer.text, query_text(row, 2) ?: "", sizeof generated.tokenizer - 1);
    return generated;
}

void store_load(struct store *store, const struct session *session, struct transcript *out)
{
    CLEANUP(query_end)
    struct query query = QUERY(
        store->db, "SELECT json, ids, tokenizer FROM messages WHERE session = ? ORDER BY position",
        SQL_INT(session->id));
    while (query_next(&query)) {
        size_t size;
        struct json_object *message = json_of(store, &query, 0, session->name, &size);
        transcript_add(out, message, size, generated_of(&query));
    }
    out->n_stored = json_length(out->messages);
}

static void save_message(struct store *store, int64_t session, const struct transcript *transcript,
                         size_t position)
{
    const struct generated *generated = &transcript->generated[position];
    CLEANUP(buf_free) struct buf ids = database_blob_of(&generated->ids);
    size_t size;
    const char *text =
        transcript_text_of(json_object_array_get_idx(transcript->messages, position), &size);
    EXECUTE(store->db, "INSERT INTO messages VALUES (?, ?, ?, ?, ?)", SQL_INT(session),
            SQL_INT(position), SQL_TEXT(text), SQL_BLOB(ids.data, ids.size),
            SQL_TEXT(ids.size ? generated->tokenizer.text : NULL));
}

static void cut_messages(struct store *store, int64_t session, size_t n)
{
    EXECUTE(store->db, "DELETE FROM messages WHERE session = ? AND position >= ?", SQL_INT(session),
            SQL_INT(n));
}

void store_save(struct store *store, struct session *session, struct transcript *transcript)
{
    if (transcript) {
        session->n_turns = transcript_turns(transcript);
        session->n_messages = (int)json_length(transcript->messages);
        session->used_ms = clock_unix_ms();
    }
    if (session->revision == 0)
        EXECUTE(store->db,
                "INSERT OR IGNORE INTO sessions VALUES (?, 0, ?, NULL, 0, 0, 0, 0, ?, 0, 0, NULL)",
                SQL_INT(session->id), SQL_TEXT(session->name), SQL_INT(session->created_ms));
    if (!EXECUTE(store->db,
                 "UPDATE sessions SET revision = revision + 1, model = ?, n_turns = ?,"
                 " n_messages = ?, n_tokens = ?, pinned = ?, used_ms = ?, recency = CASE WHEN ?"
                 " THEN (SELECT max(recency) + 1 FROM sessions) ELSE recency END"
                 " WHERE id = ? AND revision = ?",
                 SQL_TEXT(session->model), SQL_INT(session->n_turns), SQL_INT(session->n_messages),
                 SQL_INT(session->n_tokens), SQL_INT(session->pinned), SQL_INT(session->used_ms),
                 SQL_INT(transcript != NULL), SQL_INT(session->id), SQL_INT(session->revision)))
        database_fail(store->db, EBUSY,
                      "another daemon with this --state-dir changed the session '%s' meanwhile",
                      session->name);
    session->revision++;
    if (!transcript)
        return;
    cut_messages(store, session->id, transcript->n_stored);
    for (; transcript->n_stored < (size_t)session->n_messages; transcript->n_stored++)
        save_message(store, session->id, transcript, transcript->n_stored);
}

void store_remove(struct store *store, const struct session *session)
{
    EXECUTE(store->db, "DELETE FROM sessions WHERE id = ?", SQL_INT(session->id));
    cut_messages(store, session->id, 0);
    database_note_removal(store->db);
}

static int by_bytes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct page_key));
}

static struct keys sorted_holds(struct store *store, int64_t owner)
{
    CLEANUP(query_end)
    struct query query =
        QUERY(store->db, "SELECT key FROM holds WHERE owner = ? ORDER BY key", SQL_INT(owner));
    struct keys keys = {0};
    while (query_next(&query)) {
        size_t size;
        const struct page_key *key = query_blob(&query, 0, &size);
        if (size == sizeof *key)
            keys_add(&keys, key);
    }
    return keys;
}

size_t store_hold(struct store *store, int64_t owner, const struct keys *keys, struct keys *orphans)
{
    CLEANUP(keys_free) struct keys old = sorted_holds(store, owner);
    CLEANUP(keys_free) struct keys dropped = {0};
    CLEANUP(freep) bool *stays = xcalloc(old.n + 1, sizeof *stays);
    size_t n_known = 0;
    for (size_t i = 0; i < keys->n; i++) {
        const struct page_key *key = &keys->items[i];
        const struct page_key *known =
            old.n ? bsearch(key, old.items, old.n, sizeof *key, by_bytes) : NULL;
        n_known += known != NULL;
        if (known)
            stays[known - old.items] = true;
        else
            EXECUTE(store->db, "INSERT OR IGNORE INTO holds (owner, key) VALUES (?, ?)",
                    SQL_INT(owner), SQL_BLOB(key, sizeof *key));
    }
    for (size_t i = 0; orphans && i < old.n; i++) {
        if (stays[i])
            continue;
        EXECUTE(store->db, "DELETE FROM holds WHERE owner = ? AND key = ?", SQL_INT(owner),
                SQL_BLOB(&old.items[i], sizeof *old.items));
        keys_add(&dropped, &old.items[i]);
    }
    store_find_orphans(store, &dropped, orphans);
    return n_known;
}

bool store_has_owner(struct store *store, int64_t owner)
{
    return query_number(QUERY(
        store->db, "SELECT 1 FROM sessions WHERE id = ?1 UNION SELECT 1 FROM pins WHERE id = ?1",
        SQL_INT(owner)));
}

void store_copy_holds(struct store *store, int64_t from, int64_t to)
{
    EXECUTE(store->db, "INSERT INTO holds SELECT ?, key, n_messages FROM holds WHERE owner = ?",
            SQL_INT(to), SQL_INT(from));
}

void store_find_orphans(struct store *store, const struct keys *keys, struct keys *orphans)
{
    for (size_t i = 0; i < keys->n; i++) {
        CLEANUP(query_end)
        struct query query = QUERY(store->db, "SELECT 1 FROM holds WHERE key = ?",
                                   SQL_BLOB(&keys->items[i], sizeof *keys->items));
        if (!query_next(&query))
            keys_add(orphans, &keys->items[i]);
    }
}

int64_t store_pin_id(const char *name)
{
    return id_from(name, strlen(name));
}

void stored_pin_free(struct stored_pin *pin)
{
    free(pin->name);
    free(pin->model);
    *pin = (struct stored_pin){0};
}

bool stored_pin_is_due(const struct stored_pin *pin)
{
    return pin->expires_ms && pin->expires_ms <= clock_unix_ms();
}

void store_check_pins(struct store *store)
{
    enum { PINS_MAX = 256 };
    if (query_number(QUERY(
            store->db,
            "SELECT (SELECT count(*) FROM pins) + (SELECT count(*) FROM sessions WHERE pinned)")) >
        PINS_MAX)
        database_fail(store->db, EDQUOT,
                      "you have %d pins, which is the most; see `kvctl cache list`", PINS_MAX);
}

void store_save_pin(struct store *store, const struct stored_pin *pin, struct json_object *input)
{
    size_t size;
    EXECUTE(store->db, "INSERT OR REPLACE INTO pins VALUES (?, ?, ?, ?, ?, ?, ?)", SQL_INT(pin->id),
            SQL_TEXT(pin->name), SQL_TEXT(pin->model), SQL_INT(pin->n_tokens),
            SQL_INT(pin->expires_ms), SQL_TEXT(transcript_text_of(input, &size)),
            SQL_INT(pin->published));
}

static struct stored_pin pin_of(const struct query *row)
{
    return (struct stored_pin){query_int(row, 0),
                               xstrdup(query_text(row, 1) ?: ""),
                               copy_of(query_text(row, 2)),
                               query_int(row, 3),
                               (int)query_int(row, 4),
                               query_int(row, 5),
                               query_int(row, 6)};
}

bool store_load_pin(struct store *store, const char *name, struct stored_pin *out,
                    struct json_object **input)
{
    CLEANUP(query_end)
    struct query query = QUERY(
        store->db,
        "SELECT id, name, model, 0, n_tokens, expires_ms, published, input FROM pins WHERE id = ?",
        SQL_INT(store_pin_id(name)));
    if (!query_next(&query))
        return false;
    *out = pin_of(&query);
    if (input)
        *input = json_of(store, &query, 7, name, &(size_t){0});
    return true;
}

void store_remove_pin(struct store *store, const struct stored_pin *pin)
{
    EXECUTE(store->db, "DELETE FROM pins WHERE id = ?", SQL_INT(pin->id));
    database_note_removal(store->db);
}

size_t store_list_pins(struct store *store, struct stored_pin **out)
{
    CLEANUP(query_end)
    struct query query = QUERY(
        store->db, "SELECT id, name, model, 0, n_tokens, expires_ms, published FROM pins UNION ALL"
                   " SELECT id, name, model, 1, n_tokens, 0, 0 FROM sessions WHERE pinned"
                   " ORDER BY name");
    size_t n = 0, capacity = 0;
    for (*out = NULL; query_next(&query); n++)
        GROW(*out, capacity, n + 1)[n] = pin_of(&query);
    return n;
}
