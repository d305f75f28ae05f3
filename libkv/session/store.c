#include "libkv/session/store.h"

#include <endian.h>
#include <errno.h>
#include <limits.h>
#include <sys/random.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/units.h"
#include "libkv/session/database.h"
#include "libkv/session/holds.h"

/*
 * Users keep these files. A released migration never changes; a change is a new one.
 *
 * holds.n_messages is how many messages the session had when it first held the page, so the page
 * depends on no later one. It is NULL where that is not known, and for pins and cache keys.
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
    free(session->model_path);
    *session = (struct session){0};
}

#define SESSIONS                                                                           \
    "SELECT id, revision, name, model, model_path, n_turns, n_messages, n_tokens, pinned," \
    " created_ms, used_ms FROM sessions "

static struct session session_of(const struct query *row)
{
    return (struct session){
        .id = query_int(row, 0),
        .revision = query_int(row, 1),
        .name = xstrdup(query_text(row, 2) ?: ""),
        .model = copy_of(query_text(row, 3)),
        .model_path = copy_of(query_text(row, 4)),
        .n_turns = (int)query_int(row, 5),
        .n_messages = (int)query_int(row, 6),
        .n_tokens = (int)query_int(row, 7),
        .pinned = query_int(row, 8),
        .created_ms = query_int(row, 9),
        .used_ms = query_int(row, 10),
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

static void refuse_change(struct store *store, const struct session *session)
{
    database_fail(store->db, EBUSY,
                  "the session '%s' has changed meanwhile, through another daemon with this "
                  "--state-dir or because sessions.db was replaced; try again",
                  session->name);
}

/* The time of last use tells apart two copies of a store that have come to the same revision. */
static void check_unchanged(struct store *store, const struct session *session)
{
    if (!query_number(
            QUERY(store->db, "SELECT 1 FROM sessions WHERE id = ? AND revision = ? AND used_ms = ?",
                  SQL_INT(session->id), SQL_INT(session->revision), SQL_INT(session->used_ms))))
        refuse_change(store, session);
}

/* In place of a session's count of messages, once its removal has begun. */
enum { PARTLY_REMOVED = -1 };

static void check_whole(struct store *store, const struct session *session)
{
    check_unchanged(store, session);
    if (session->n_messages == PARTLY_REMOVED)
        database_fail(store->db, EIO,
                      "the session '%s' is partly removed; run `kvctl session rm` again",
                      session->name);
}

void store_load(struct store *store, const struct session *session, struct transcript *out)
{
    check_whole(store, session);
    CLEANUP(query_end)
    struct query query = QUERY(
        store->db, "SELECT json, ids, tokenizer FROM messages WHERE session = ? ORDER BY position",
        SQL_INT(session->id));
    while (query_next(&query)) {
        size_t size;
        struct error error;
        const char *text = query_blob(&query, 0, &size);
        CLEANUP(tokens_free) struct tokens ids = query_tokens(&query, 1);
        struct generated generated = {ids, query_text(&query, 2) ?: ""};
        int r = transcript_add_text(out, text ?: "", size, generated, &error);
        if (r == -EINVAL)
            database_fail(store->db, EIO, "what is stored for '%s' is damaged: %s", session->name,
                          error.message);
        else if (r < 0)
            database_fail(store->db, -r, "%s", error.message);
    }
    out->n_stored = out->n_messages;
}

static void save_message(struct store *store, int64_t session, const struct transcript *transcript,
                         size_t position)
{
    struct generated generated = transcript_generated(transcript, position);
    CLEANUP(buf_free) struct buf ids = database_blob_of(&generated.ids);
    EXECUTE(store->db, "INSERT INTO messages VALUES (?, ?, ?, ?, ?)", SQL_INT(session),
            SQL_INT(position), SQL_TEXT(transcript_text(transcript, position)),
            SQL_BLOB(ids.data, ids.size), SQL_TEXT(ids.size ? generated.tokenizer : NULL));
}

static void save_summary(struct store *store, struct session *session, bool is_use)
{
    if (session->revision > 0)
        check_unchanged(store, session);
    else if (!EXECUTE(
                 store->db,
                 "INSERT OR IGNORE INTO sessions VALUES (?, 0, ?, NULL, 0, 0, 0, 0, ?, 0, 0, NULL)",
                 SQL_INT(session->id), SQL_TEXT(session->name), SQL_INT(session->created_ms)))
        refuse_change(store, session);
    if (is_use)
        session->used_ms = clock_unix_ms();
    EXECUTE(store->db,
            "UPDATE sessions SET revision = ?, model = ?, model_path = ?, n_turns = ?,"
            " n_messages = ?, n_tokens = ?, pinned = ?, used_ms = ?, recency = CASE WHEN ?"
            " THEN (SELECT max(recency) + 1 FROM sessions) ELSE recency END WHERE id = ?",
            SQL_INT(++session->revision), SQL_TEXT(session->model), SQL_TEXT(session->model_path),
            SQL_INT(session->n_turns), SQL_INT(session->n_messages), SQL_INT(session->n_tokens),
            SQL_INT(session->pinned), SQL_INT(session->used_ms), SQL_INT(is_use),
            SQL_INT(session->id));
}

void store_save(struct store *store, struct session *session, struct transcript *transcript)
{
    if (transcript) {
        session->n_turns = transcript_turns(transcript);
        session->n_messages = (int)transcript->n_messages;
    }
    save_summary(store, session, transcript != NULL);
    if (!transcript)
        return;
    if (EXECUTE(store->db, "DELETE FROM messages WHERE session = ? AND position >= ?",
                SQL_INT(session->id), SQL_INT(transcript->n_stored)))
        database_note_removal(store->db);
    for (; transcript->n_stored < transcript->n_messages; transcript->n_stored++)
        save_message(store, session->id, transcript, transcript->n_stored);
}

size_t store_session_bytes(struct store *store, const struct session *session)
{
    return query_number(QUERY(store->db,
                              "SELECT sum(length(CAST(json AS BLOB)) + coalesce(length(ids), 0))"
                              " FROM messages WHERE session = ?",
                              SQL_INT(session->id)));
}

/* No page is copied: the fork holds the same keys. */
void store_fork(struct store *store, const struct session *parent, struct session *fork)
{
    check_whole(store, parent);
    fork->model = copy_of(parent->model);
    fork->model_path = copy_of(parent->model_path);
    fork->n_turns = parent->n_turns;
    fork->n_messages = parent->n_messages;
    fork->n_tokens = parent->n_tokens;
    save_summary(store, fork, true);
    EXECUTE(store->db, "INSERT INTO holds SELECT ?, key, n_messages FROM holds WHERE owner = ?",
            SQL_INT(fork->id), SQL_INT(parent->id));

    /* Row by row, since INSERT ... SELECT would first copy the whole transcript to memory. */
    CLEANUP(query_end)
    struct query row = QUERY(store->db,
                             "SELECT position, json, ids, tokenizer FROM messages WHERE session = ?"
                             " ORDER BY position",
                             SQL_INT(parent->id));
    while (query_next(&row)) {
        size_t size;
        const void *ids = query_blob(&row, 2, &size);
        EXECUTE(store->db, "INSERT INTO messages VALUES (?, ?, ?, ?, ?)", SQL_INT(fork->id),
                SQL_INT(query_int(&row, 0)), SQL_TEXT(query_text(&row, 1)), SQL_BLOB(ids, size),
                SQL_TEXT(query_text(&row, 3)));
    }
}

/* Up to `limit` of the owner's holds; all for -1. */
static void release_holds(struct store *store, int64_t owner, int64_t n_messages, int64_t limit,
                          struct keys *released)
{
    size_t first = released->n, size;
    struct query query = QUERY(
        store->db,
        "SELECT key FROM holds WHERE owner = ? AND (n_messages IS NULL OR n_messages > ?) LIMIT ?",
        SQL_INT(owner), SQL_INT(n_messages), SQL_INT(limit));
    while (query_next(&query)) {
        const struct page_key *key = query_blob(&query, 0, &size);
        if (size == sizeof *key)
            keys_add(released, key);
    }
    query_end(&query);
    for (size_t i = first; i < released->n; i++)
        EXECUTE(store->db, "DELETE FROM holds WHERE owner = ? AND key = ?", SQL_INT(owner),
                SQL_BLOB(&released->items[i], sizeof *released->items));
}

void store_release_after(struct store *store, const struct session *session, size_t n_messages,
                         struct keys *released)
{
    release_holds(store, session->id, (int64_t)n_messages, -1, released);
}

/* One transaction, for up to `n_rows` holds and as many messages. Returns 1 if nothing is left. */
static int remove_rows(struct store *store, int64_t session, int64_t n_rows, struct keys *orphans,
                       struct error *error)
{
    CLEANUP(keys_free) struct keys released = {0};
    size_t n_orphans = orphans->n;
    database_begin(store->db, true);
    database_note_removal(store->db);
    release_holds(store, session, INT64_MIN, n_rows, &released);
    store_find_orphans(store, &released, orphans);
    int n_deleted = EXECUTE(store->db,
                            "DELETE FROM messages WHERE rowid IN (SELECT rowid FROM messages WHERE"
                            " session = ? ORDER BY position DESC LIMIT ?)",
                            SQL_INT(session), SQL_INT(n_rows));
    bool is_last = n_deleted < n_rows && (int64_t)released.n < n_rows;
    if (is_last)
        EXECUTE(store->db, "DELETE FROM sessions WHERE id = ?", SQL_INT(session));
    else
        EXECUTE(store->db,
                "UPDATE sessions SET n_messages = ?, revision = revision + 1 WHERE id = ?",
                SQL_INT(PARTLY_REMOVED), SQL_INT(session));
    int r = database_end(store->db, error);
    if (r < 0)
        orphans->n = n_orphans;
    return r < 0 ? r : is_last;
}

/* Begins a transaction that removes part of the session's last message. Returns its rowid. */
static int64_t begin_on_last_message(struct store *store, int64_t session)
{
    database_begin(store->db, true);
    EXECUTE(store->db, "UPDATE sessions SET n_messages = ?, revision = revision + 1 WHERE id = ?",
            SQL_INT(PARTLY_REMOVED), SQL_INT(session));
    CLEANUP(query_end)
    struct query last = QUERY(
        store->db, "SELECT rowid FROM messages WHERE session = ? ORDER BY position DESC LIMIT 1",
        SQL_INT(session));
    if (!query_next(&last))
        database_fail(store->db, ENOSPC, "the disk is too full to remove the session");
    return query_int(&last, 0);
}

/* Zeroes one column of the last message, with a transaction for each piece. */
static int zero_column(struct store *store, int64_t session, const char *column,
                       struct error *error)
{
    enum { PIECE_BYTES = 128 << 10 };
    int r = 0;
    for (size_t offset = 0, size = PIECE_BYTES; r >= 0 && size == PIECE_BYTES; offset += size) {
        int64_t rowid = begin_on_last_message(store, session);
        size = database_zero(store->db, "messages", column, rowid, offset, PIECE_BYTES);
        r = database_end(store->db, error);
    }
    return r;
}

/*
 * For a last message that is too large to delete in one transaction. It is zeroed a piece at a
 * time, and then its pages are freed without being written again.
 */
static int remove_large_message(struct store *store, int64_t session, struct error *error)
{
    int64_t rowid = begin_on_last_message(store, session);
    bool has_ids = query_number(QUERY(
        store->db, "SELECT typeof(ids) = 'blob' FROM messages WHERE rowid = ?", SQL_INT(rowid)));
    int r;
    if ((r = database_end(store->db, error)) < 0 ||
        (r = zero_column(store, session, "json", error)) < 0 ||
        (has_ids && (r = zero_column(store, session, "ids", error)) < 0))
        return r;
    rowid = begin_on_last_message(store, session);
    EXECUTE(store->db, "PRAGMA secure_delete = FAST");
    EXECUTE(store->db, "DELETE FROM messages WHERE rowid = ?", SQL_INT(rowid));
    return database_end(store->db, error);
}

int store_remove(struct store *store, const struct session *session, struct keys *orphans,
                 struct error *error)
{
    enum { FIRST_STEP_ROWS = 64 };
    int r = remove_rows(store, session->id, INT32_MAX, orphans, error);
    for (int64_t n_rows = FIRST_STEP_ROWS; r == 0 || r == -ENOSPC;) {
        r = remove_rows(store, session->id, n_rows, orphans, error);
        if (r == -ENOSPC && n_rows == 1 &&
            (r = remove_large_message(store, session->id, error)) < 0)
            break;
        n_rows = r == -ENOSPC ? n_rows / 2 : n_rows + DIV_UP(n_rows, 8);
    }
    return r == -ENOSPC ? -EIO : MIN(r, 0);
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
