/*
 * Removes a session, even from a full disk.
 *
 * A deletion needs room for its rollback journal. The removal first tries one transaction. If the
 * disk is too full for that, it deletes rows in batches that fit the journal's reserved room
 * (dbfile.h), halving the batch after each failure and growing it by an eighth after each success.
 */
#include <errno.h>

#include "libkv/session/database.h"
#include "libkv/session/holds.h"
#include "libkv/session/session.h"

static void mark_partly_removed(struct database *db, int64_t session)
{
    EXECUTE(db, "UPDATE sessions SET n_messages = ?, revision = revision + 1 WHERE id = ?",
            SQL_INT(SESSION_PARTLY_REMOVED), SQL_INT(session));
}

/* Deletes up to `n_rows` holds and as many messages. Returns 1 if the session is now gone. */
static int remove_rows(struct store *store, int64_t session, int64_t n_rows, struct keys *orphans,
                       struct error *error)
{
    struct database *db = store_database(store);
    CLEANUP(keys_free) struct keys released = {0};
    size_t n_orphans = orphans->n;
    database_begin(db, true);
    database_note_removal(db);
    store_release_holds(store, session, INT64_MIN, n_rows, &released);
    store_find_orphans(store, &released, orphans);
    int n_deleted = EXECUTE(db,
                            "DELETE FROM messages WHERE rowid IN (SELECT rowid FROM messages WHERE"
                            " session = ? ORDER BY position DESC LIMIT ?)",
                            SQL_INT(session), SQL_INT(n_rows));
    bool is_last = n_deleted < n_rows && (int64_t)released.n < n_rows;
    if (is_last)
        EXECUTE(db, "DELETE FROM sessions WHERE id = ?", SQL_INT(session));
    else
        mark_partly_removed(db, session);
    int r = database_end(db, error);
    if (r < 0)
        orphans->n = n_orphans;
    return r < 0 ? r : is_last;
}

/* Begins a transaction on the session's last message, and returns the message's rowid. */
static int64_t begin_on_last_message(struct store *store, int64_t session)
{
    struct database *db = store_database(store);
    database_begin(db, true);
    mark_partly_removed(db, session);
    CLEANUP(query_end)
    struct query last =
        QUERY(db, "SELECT rowid FROM messages WHERE session = ? ORDER BY position DESC LIMIT 1",
              SQL_INT(session));
    if (!query_next(&last))
        database_fail(db, ENOSPC, "the disk is too full to remove the session");
    return query_int(&last, 0);
}

/* Zeroes one column of the last message, with a transaction for each piece. */
static int zero_column(struct store *store, int64_t session, const char *column,
                       struct error *error)
{
    struct database *db = store_database(store);
    enum { PIECE_BYTES = 128 << 10 };
    int r = 0;
    for (size_t offset = 0, size = PIECE_BYTES; r >= 0 && size == PIECE_BYTES; offset += size) {
        int64_t rowid = begin_on_last_message(store, session);
        size = database_zero(db, "messages", column, rowid, offset, PIECE_BYTES);
        r = database_end(db, error);
    }
    return r;
}

/*
 * Removes a last message that is too large for one transaction. The message is zeroed a piece at a
 * time, and then its database pages are freed without being written again.
 */
static int remove_large_message(struct store *store, int64_t session, struct error *error)
{
    struct database *db = store_database(store);
    int64_t rowid = begin_on_last_message(store, session);
    bool has_ids = query_number(
        QUERY(db, "SELECT typeof(ids) = 'blob' FROM messages WHERE rowid = ?", SQL_INT(rowid)));
    int r;
    if ((r = database_end(db, error)) < 0 || (r = zero_column(store, session, "json", error)) < 0 ||
        (has_ids && (r = zero_column(store, session, "ids", error)) < 0))
        return r;
    rowid = begin_on_last_message(store, session);
    EXECUTE(db, "PRAGMA secure_delete = FAST");
    EXECUTE(db, "DELETE FROM messages WHERE rowid = ?", SQL_INT(rowid));
    return database_end(db, error);
}

int store_remove(struct store *store, const struct session *session, struct keys *orphans,
                 struct error *error)
{
    enum { FIRST_BATCH_ROWS = 64 };
    int r = remove_rows(store, session->id, INT32_MAX, orphans, error);
    for (int64_t n_rows = FIRST_BATCH_ROWS; r == 0 || r == -ENOSPC;) {
        r = remove_rows(store, session->id, n_rows, orphans, error);
        if (r == -ENOSPC && n_rows == 1 &&
            (r = remove_large_message(store, session->id, error)) < 0)
            break;
        n_rows = r == -ENOSPC ? n_rows / 2 : n_rows + DIV_UP(n_rows, 8);
    }
    return r == -ENOSPC ? -EIO : MIN(r, 0);
}
