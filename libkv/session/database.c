/*
 * The file is opened for one transaction and closed after it, and has a rollback journal instead of
 * a write-ahead log. So a commit is in the file that the path names, that file alone is a complete
 * backup, an idle database holds no descriptor, and hosts that share it need no shared memory.
 */
#include "libkv/session/database.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "libkv/session/dbfile.h"

/* Another daemon may share the folder, and a backup locks writers out while it reads. */
enum { BUSY_TIMEOUT_MS = 60 * 1000 };

enum access {
    ACCESS_READ,
    ACCESS_WRITE,
    ACCESS_PREVIEW, /* reads through migrations that are made in memory and never committed */
};

struct prepared {
    const char *sql;
    sqlite3_stmt *statement;
};

struct database {
    char *path;
    const struct schema *schema;
    int version; /* the latest that this program knows */
    sqlite3 *sqlite;
    enum access access;
    bool is_file;     /* A database that does not exist is read as an empty one in memory. */
    bool holds_lock;  /* The write lock is held, and is kept until the file is closed. */
    bool needs_write; /* A read has found the file in need of migration, wiping or a journal. */
    bool has_removed;
    struct dbfile_identity identity; /* as database_was_replaced last saw it */
    struct prepared *prepared;
    size_t n_prepared, capacity;
    int result;
    struct error error;
};

void database_fail(struct database *database, int code, const char *format, ...)
{
    if (database->result < 0)
        return;
    char message[sizeof database->error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    database->result = error_set(&database->error, code, "%s", message);
}

static bool check(struct database *database, int status)
{
    if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE)
        return true;
    int cause = status == SQLITE_IOERR || status == SQLITE_CANTOPEN
                    ? sqlite3_system_errno(database->sqlite)
                    : 0;
    bool is_full = status == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT;
    database_fail(database, is_full ? ENOSPC : EIO, "%s: %s", database->path,
                  cause ? strerror(cause) : sqlite3_errmsg(database->sqlite));
    return false;
}

static void run_script(struct database *database, const char *sql)
{
    if (database->result >= 0)
        check(database, sqlite3_exec(database->sqlite, sql, NULL, NULL, NULL));
}

static void check_version(struct database *database, int64_t version)
{
    if (version > database->version || version < 0)
        database_fail(database, EIO,
                      "%s is of format version %lld, from a newer kvserved; this one knows up to "
                      "%d, and has not touched it. Upgrade, or use another --state-dir",
                      database->path, (long long)version, database->version);
}

/*
 * Reads the version from the file's header without SQLite, which even to read may create files, and
 * checkpoint a write-ahead log into the database.
 */
static void check_header(struct database *database)
{
    enum { VERSION_OFFSET = 60 };
    unsigned char header[VERSION_OFFSET + 4], *at = header + VERSION_OFFSET;
    CLEANUP(closep) int fd = open(database->path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read(fd, header, sizeof header) == sizeof header &&
        memcmp(header, "SQLite format 3", 16) == 0)
        check_version(database, (int64_t)at[0] << 24 | at[1] << 16 | at[2] << 8 | at[3]);
}

struct database *database_new(const char *path, const struct schema *schema)
{
    struct database *database = xmalloc(sizeof *database);
    *database = (struct database){.path = xstrdup(path), .schema = schema};
    while (schema->migrations[database->version])
        database->version++;
    return database;
}

static int take_result(struct database *database, struct error *error)
{
    int r = database->result;
    if (r < 0)
        *error = database->error;
    database->result = 0;
    return r;
}

int database_check_version(struct database *database, struct error *error)
{
    check_header(database);
    return take_result(database, error);
}

void database_free(struct database *database)
{
    if (!database)
        return;
    free(database->prepared);
    free(database->path);
    free(database);
}

bool database_exists(const struct database *database)
{
    return file_exists(database->path);
}

bool database_was_replaced(struct database *database)
{
    struct dbfile_identity before = database->identity, now = dbfile_identify(database->path);
    database->identity = now;
    return before.inode && (now.inode != before.inode || now.n_changes < before.n_changes);
}

int64_t query_number(struct query query)
{
    int64_t number = query_next(&query) ? query_int(&query, 0) : 0;
    query_end(&query);
    return number;
}

uint64_t database_bytes(struct database *database)
{
    return (query_number(QUERY(database, "PRAGMA page_count")) -
            query_number(QUERY(database, "PRAGMA freelist_count"))) *
           query_number(QUERY(database, "PRAGMA page_size"));
}

static int read_version(struct database *database)
{
    int64_t version = query_number(QUERY(database, "PRAGMA user_version"));
    if (query_number(QUERY(database, "SELECT count(*) FROM sqlite_master")) > 0 &&
        query_number(QUERY(database, "PRAGMA application_id")) != database->schema->application)
        database_fail(database, EIO, "%s is another program's database", database->path);
    check_version(database, version);
    return (int)version;
}

/* Setting the version also makes page 1 the first in the journal, which dbfile.c relies on. */
static void migrate(struct database *database, int version)
{
    CLEANUP(freep)
    char *stamp = xasprintf("PRAGMA user_version = %d; PRAGMA application_id = %d",
                            database->version, database->schema->application);
    run_script(database, stamp);
    for (int i = version; database->result >= 0 && i < database->version; i++)
        run_script(database, database->schema->migrations[i]);
}

/* SQLite would create the file readable by others. It gives the journal the file's mode. */
static void create_file(struct database *database)
{
    CLEANUP(freep)
    char *folder = xmemdup(database->path, strrchr(database->path, '/') - database->path);
    file_make_folders(folder, 0700, &(struct error){0});
    CLEANUP(closep) int fd = open(database->path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        database_fail(database, EIO, "cannot open %s: %s", database->path, strerror(errno));
}

static bool open_file(struct database *database)
{
    if (database->access == ACCESS_WRITE)
        create_file(database);
    database->is_file =
        database->access == ACCESS_WRITE || access(database->path, F_OK) == 0 || errno != ENOENT;
    check_header(database);
    if (database->result < 0 ||
        !check(database,
               sqlite3_open_v2(database->is_file ? database->path : ":memory:", &database->sqlite,
                               SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, dbfile_vfs()))) {
        database->is_file = false;
        return false;
    }
    sqlite3_busy_timeout(database->sqlite, BUSY_TIMEOUT_MS);
    /* Statement journals hold users' text, and the folder for temporary files may be full too. */
    run_script(database, "PRAGMA temp_store = MEMORY");
    return true;
}

/* Up to version 3 the file had a write-ahead log. Exclusive mode needs no shared memory for it. */
static void open_wal(struct database *database)
{
    run_script(database, "PRAGMA locking_mode = EXCLUSIVE");
    /* A later release's version may be only in the log, and its file must not be touched. */
    sqlite3_db_config(database->sqlite, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    read_version(database);
    sqlite3_db_config(database->sqlite, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, database->result < 0,
                      NULL);
}

static void begin_writing(struct database *database, bool had_wal)
{
    /* The page cache is small, since the kernel caches the file anyway. */
    run_script(database, "PRAGMA journal_mode = PERSIST; PRAGMA synchronous = FULL;"
                         "PRAGMA secure_delete = ON; PRAGMA cache_size = -512;"
                         "BEGIN IMMEDIATE; PRAGMA locking_mode = EXCLUSIVE");
    int version = read_version(database);
    if (database->result < 0)
        return;
    database->holds_lock = true;
    if (had_wal || version < database->version)
        dbfile_wipe_all(database->sqlite);
    else if (database->needs_write || dbfile_was_written(database->sqlite))
        dbfile_wipe_free_pages(database->sqlite);
    database->needs_write = false;
    migrate(database, version);
}

static void begin(struct database *database, enum access access)
{
    database->access = access;
    if (!open_file(database))
        return;
    bool has_wal = database->is_file && dbfile_uses_wal(database->sqlite);
    if (has_wal)
        open_wal(database);
    if (access == ACCESS_WRITE) {
        begin_writing(database, has_wal);
    } else if (access == ACCESS_PREVIEW || !database->is_file) {
        if (!has_wal)
            run_script(database, "PRAGMA journal_mode = MEMORY");
        run_script(database, "PRAGMA cache_spill = OFF; BEGIN");
        int version = read_version(database);
        if (version < database->version)
            migrate(database, version);
    } else {
        run_script(database, "BEGIN");
        database->needs_write = read_version(database) < database->version || has_wal ||
                                dbfile_was_written(database->sqlite) ||
                                !dbfile_has_reserve(database->sqlite);
    }
}

void database_begin(struct database *database, bool writes)
{
    begin(database, writes ? ACCESS_WRITE : ACCESS_READ);
    if (writes || database->result < 0 || !database->needs_write)
        return;
    struct error ignored;
    database_end(database, &ignored);
    begin(database, ACCESS_WRITE);
    /* On a full disk an old file cannot be migrated, and must still be read. */
    begin(database, database_end(database, &ignored) < 0 ? ACCESS_PREVIEW : ACCESS_READ);
    database->needs_write = false;
}

/* A replaced file is the cause of any other failure, so this error overrides an earlier one. */
static void check_not_replaced(struct database *database)
{
    if (!database->is_file || !dbfile_is_replaced(database->sqlite))
        return;
    database->result = 0;
    database->holds_lock = false;
    database_fail(database, EIO, "%s was removed or replaced meanwhile; try again", database->path);
}

int database_end(struct database *database, struct error *error)
{
    while (database->n_prepared > 0)
        sqlite3_finalize(database->prepared[--database->n_prepared].statement);
    if (database->access == ACCESS_WRITE) {
        check_not_replaced(database);
        run_script(database, "COMMIT");
    }
    check_not_replaced(database);
    if (database->holds_lock && database->result < 0) {
        sqlite3_exec(database->sqlite, "ROLLBACK", NULL, NULL, NULL);
        /* After an I/O error, SQLite puts off the rollback until the next read. */
        sqlite3_exec(database->sqlite, "PRAGMA user_version", NULL, NULL, NULL);
    }
    if (database->holds_lock && sqlite3_get_autocommit(database->sqlite) &&
        dbfile_wipe_journal(database->sqlite, database->has_removed) && database->result < 0 &&
        dbfile_was_written(database->sqlite))
        dbfile_wipe_free_pages(database->sqlite);
    sqlite3_close(TAKE(database->sqlite));
    database->is_file = database->holds_lock = database->has_removed = false;
    return take_result(database, error);
}

void database_note_removal(struct database *database)
{
    database->has_removed = true;
}

size_t database_zero(struct database *database, const char *table, const char *column,
                     int64_t rowid, size_t offset, size_t size)
{
    sqlite3_blob *blob;
    if (database->result < 0 || !check(database, sqlite3_blob_open(database->sqlite, "main", table,
                                                                   column, rowid, true, &blob)))
        return 0;
    size_t end = sqlite3_blob_bytes(blob);
    size = MIN(size, end - MIN(offset, end));
    CLEANUP(freep) void *zeros = xcalloc(size + 1, 1);
    if (size > 0)
        check(database, sqlite3_blob_write(blob, zeros, (int)size, (int)offset));
    check(database, sqlite3_blob_close(blob));
    return size;
}

static sqlite3_stmt *prepare(struct database *database, const char *sql)
{
    for (size_t i = 0; i < database->n_prepared; i++)
        if (database->prepared[i].sql == sql)
            return database->prepared[i].statement;
    sqlite3_stmt *statement;
    if (!check(database, sqlite3_prepare_v2(database->sqlite, sql, -1, &statement, NULL)))
        return NULL;
    GROW(database->prepared, database->capacity, database->n_prepared + 1);
    database->prepared[database->n_prepared++] = (struct prepared){sql, statement};
    return statement;
}

static int bind_one(sqlite3_stmt *statement, int index, const struct argument *argument)
{
    if (argument->kind == ARGUMENT_INT)
        return sqlite3_bind_int64(statement, index, argument->number);
    if (argument->kind == ARGUMENT_TEXT)
        return sqlite3_bind_text(statement, index, argument->bytes, -1, SQLITE_STATIC);
    return sqlite3_bind_blob64(statement, index, argument->bytes, argument->number, SQLITE_STATIC);
}

struct query query_start(struct database *database, const char *sql,
                         const struct argument *arguments)
{
    struct query query = {database, database->result < 0 ? NULL : prepare(database, sql)};
    for (int i = 0; query.statement && arguments[i].kind != ARGUMENT_END; i++)
        check(database, bind_one(query.statement, i + 1, &arguments[i]));
    return query;
}

bool query_next(struct query *query)
{
    if (query->database->result < 0)
        return false;
    int status = sqlite3_step(query->statement);
    return check(query->database, status) && status == SQLITE_ROW;
}

void query_end(struct query *query)
{
    sqlite3_reset(query->statement);
}

int query_run(struct query query)
{
    query_next(&query);
    query_end(&query);
    return query.database->result < 0 ? 0 : sqlite3_changes(query.database->sqlite);
}

int64_t query_int(const struct query *query, int column)
{
    return sqlite3_column_int64(query->statement, column);
}

const char *query_text(const struct query *query, int column)
{
    return (const char *)sqlite3_column_text(query->statement, column);
}

char *query_text_copy(const struct query *query, int column)
{
    const char *text = query_text(query, column);
    return text ? xstrdup(text) : NULL;
}

const void *query_blob(const struct query *query, int column, size_t *size)
{
    const void *bytes = sqlite3_column_blob(query->statement, column);
    *size = sqlite3_column_bytes(query->statement, column);
    return bytes;
}

struct buf database_blob_of(const struct tokens *ids)
{
    struct buf blob = {0};
    for (size_t i = 0; i < ids->n; i++)
        buf_add(&blob, &(uint32_t){htole32(ids->ids[i])}, sizeof(uint32_t));
    return blob;
}

struct tokens query_tokens(const struct query *query, int column)
{
    struct tokens ids = {0};
    size_t size;
    const char *bytes = query_blob(query, column, &size);
    for (uint32_t id; size >= sizeof id; size -= sizeof id, bytes += sizeof id) {
        memcpy(&id, bytes, sizeof id);
        tokens_add(&ids, (int32_t)le32toh(id));
    }
    return ids;
}
