#include "libkv/session/session.h"

#include <errno.h>
#include <sys/random.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "libkv/session/database.h"
#include "libkv/session/holds.h"

struct session session_new(const char *name)
{
    int64_t now = clock_unix_ms(), noise[3] = {now, clock_ns()};
    if (getrandom(&noise[2], sizeof noise[2], 0) < 0)
        noise[2] = getpid();
    return (struct session){
        .id = store_owner_id(noise, sizeof noise), .name = xstrdup(name), .created_ms = now};
}

void session_free(struct session *session)
{
    free(session->name);
    free(session->model);
    free(session->model_path);
    *session = (struct session){0};
}

#define SELECT_SESSIONS                                                                    \
    "SELECT id, revision, name, model, model_path, n_turns, n_messages, n_tokens, pinned," \
    " created_ms, used_ms FROM sessions "

static struct session session_of(const struct query *row)
{
    return (struct session){
        .id = query_int(row, 0),
        .revision = query_int(row, 1),
        .name = xstrdup(query_text(row, 2) ?: ""),
        .model = query_text_copy(row, 3),
        .model_path = query_text_copy(row, 4),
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
    struct database *db = store_database(store);
    CLEANUP(query_end)
    struct query query = name ? QUERY(db, SELECT_SESSIONS "WHERE name = ?", SQL_TEXT(name))
                              : QUERY(db, SELECT_SESSIONS "ORDER BY recency DESC LIMIT 1");
    if (!query_next(&query))
        return false;
    *out = session_of(&query);
    return true;
}

void store_backdate(struct store *store, struct session *session, int64_t created_ms,
                    int64_t used_ms)
{
    struct database *db = store_database(store);
    session->created_ms = MIN(created_ms, session->created_ms);
    session->used_ms = MIN(used_ms, session->used_ms);
    EXECUTE(db,
            "UPDATE sessions SET created_ms = ?1, used_ms = ?2, recency = (SELECT"
            " coalesce(max(recency), 0) + 1 FROM sessions WHERE used_ms <= ?2 AND id != ?3)"
            " WHERE id = ?3",
            SQL_INT(session->created_ms), SQL_INT(session->used_ms), SQL_INT(session->id));
    EXECUTE(db,
            "UPDATE sessions SET recency = recency + 1 WHERE id != ?1"
            " AND recency >= (SELECT recency FROM sessions WHERE id = ?1)",
            SQL_INT(session->id));
}

size_t store_list(struct store *store, struct session **out)
{
    CLEANUP(query_end)
    struct query query = QUERY(store_database(store), SELECT_SESSIONS "ORDER BY recency DESC");
    size_t n = 0, capacity = 0;
    for (*out = NULL; query_next(&query); n++)
        GROW(*out, capacity, n + 1)[n] = session_of(&query);
    return n;
}

static void fail_as_changed(struct store *store, const struct session *session)
{
    database_fail(store_database(store), EBUSY,
                  "the session '%s' has changed meanwhile, through another daemon with this "
                  "--state-dir or because sessions.db was replaced; try again",
                  session->name);
}

/* The time of last use tells apart two copies of a store that have come to the same revision. */
static void check_unchanged(struct store *store, const struct session *session)
{
    if (!query_number(QUERY(store_database(store),
                            "SELECT 1 FROM sessions WHERE id = ? AND revision = ? AND used_ms = ?",
                            SQL_INT(session->id), SQL_INT(session->revision),
                            SQL_INT(session->used_ms))))
        fail_as_changed(store, session);
}

static void check_loadable(struct store *store, const struct session *session)
{
    check_unchanged(store, session);
    if (session->n_messages == SESSION_PARTLY_REMOVED)
        database_fail(store_database(store), EIO,
                      "the session '%s' is partly removed; run `kvctl session rm` again",
                      session->name);
}

void store_load(struct store *store, const struct session *session, struct transcript *out)
{
    struct database *db = store_database(store);
    check_loadable(store, session);
    CLEANUP(query_end)
    struct query query =
        QUERY(db, "SELECT json, ids, tokenizer FROM messages WHERE session = ? ORDER BY position",
              SQL_INT(session->id));
    while (query_next(&query)) {
        size_t size;
        struct error error;
        const char *text = query_blob(&query, 0, &size);
        CLEANUP(tokens_free) struct tokens ids = query_tokens(&query, 1);
        struct generated generated = {ids, query_text(&query, 2) ?: ""};
        int r = transcript_add_text(out, text ?: "", size, generated, &error);
        if (r == -EINVAL)
            database_fail(db, EIO, "what is stored for '%s' is damaged: %s", session->name,
                          error.message);
        else if (r < 0)
            database_fail(db, -r, "%s", error.message);
    }
    out->n_stored = out->n_messages;
}

static void save_message(struct store *store, int64_t session, const struct transcript *transcript,
                         size_t position)
{
    struct generated generated = transcript_generated(transcript, position);
    CLEANUP(buf_free) struct buf ids = database_blob_of(&generated.ids);
    EXECUTE(store_database(store), "INSERT INTO messages VALUES (?, ?, ?, ?, ?)", SQL_INT(session),
            SQL_INT(position), SQL_TEXT(transcript_text(transcript, position)),
            SQL_BLOB(ids.data, ids.size), SQL_TEXT(ids.size ? generated.tokenizer : NULL));
}

static void save_row(struct store *store, struct session *session, bool is_use)
{
    struct database *db = store_database(store);
    if (session->revision > 0)
        check_unchanged(store, session);
    else if (!EXECUTE(
                 db,
                 "INSERT OR IGNORE INTO sessions VALUES (?, 0, ?, NULL, 0, 0, 0, 0, ?, 0, 0, NULL)",
                 SQL_INT(session->id), SQL_TEXT(session->name), SQL_INT(session->created_ms)))
        fail_as_changed(store, session);
    if (is_use)
        session->used_ms = clock_unix_ms();
    EXECUTE(db,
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
    struct database *db = store_database(store);
    if (transcript) {
        session->n_turns = transcript_turns(transcript);
        session->n_messages = (int)transcript->n_messages;
    }
    save_row(store, session, transcript != NULL);
    if (!transcript)
        return;
    if (EXECUTE(db, "DELETE FROM messages WHERE session = ? AND position >= ?",
                SQL_INT(session->id), SQL_INT(transcript->n_stored)))
        database_note_removal(db);
    for (; transcript->n_stored < transcript->n_messages; transcript->n_stored++)
        save_message(store, session->id, transcript, transcript->n_stored);
}

size_t store_session_bytes(struct store *store, const struct session *session)
{
    return query_number(QUERY(store_database(store),
                              "SELECT sum(length(CAST(json AS BLOB)) + coalesce(length(ids), 0))"
                              " FROM messages WHERE session = ?",
                              SQL_INT(session->id)));
}

/* No KV page is copied: the fork holds the same pages as its parent. */
void store_fork(struct store *store, const struct session *parent, struct session *fork)
{
    struct database *db = store_database(store);
    check_loadable(store, parent);
    fork->model = parent->model ? xstrdup(parent->model) : NULL;
    fork->model_path = parent->model_path ? xstrdup(parent->model_path) : NULL;
    fork->n_turns = parent->n_turns;
    fork->n_messages = parent->n_messages;
    fork->n_tokens = parent->n_tokens;
    save_row(store, fork, true);
    EXECUTE(db, "INSERT INTO holds SELECT ?, key, n_messages FROM holds WHERE owner = ?",
            SQL_INT(fork->id), SQL_INT(parent->id));

    /* Row by row, since INSERT ... SELECT would first copy the whole transcript to memory. */
    CLEANUP(query_end)
    struct query row = QUERY(db,
                             "SELECT position, json, ids, tokenizer FROM messages WHERE session = ?"
                             " ORDER BY position",
                             SQL_INT(parent->id));
    while (query_next(&row)) {
        size_t size;
        const void *ids = query_blob(&row, 2, &size);
        EXECUTE(db, "INSERT INTO messages VALUES (?, ?, ?, ?, ?)", SQL_INT(fork->id),
                SQL_INT(query_int(&row, 0)), SQL_TEXT(query_text(&row, 1)), SQL_BLOB(ids, size),
                SQL_TEXT(query_text(&row, 3)));
    }
}

void store_release_after(struct store *store, const struct session *session, size_t n_messages,
                         struct keys *released)
{
    store_release_holds(store, session->id, (int64_t)n_messages, -1, released);
}
