#include "session/database.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"

/* Another daemon may share the folder. */
enum { BUSY_TIMEOUT_MS = 10000 };

struct prepared {
    const char *sql;
    sqlite3_stmt *statement;
};

struct database {
    char *path;
    const struct schema *schema;
    int version; /* the latest */
    sqlite3 *sqlite;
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
    database_fail(database, EIO, "%s: %s", database->path,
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

/* From the file's header, since even a reader leaves files behind, and may move the log into it. */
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

int database_check_version(struct database *database, struct error *error)
{
    check_header(database);
    return database_end(database, error);
}

static void close_file(struct database *database)
{
    while (database->n_prepared > 0)
        sqlite3_finalize(database->prepared[--database->n_prepared].statement);
    sqlite3_close(TAKE(database->sqlite));
}

void database_free(struct database *database)
{
    if (!database)
        return;
    close_file(database);
    free(database->prepared);
    free(database->path);
    free(database);
}

bool database_exists(const struct database *database)
{
    return file_exists(database->path);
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

static void migrate(struct database *database)
{
    run_script(database, "BEGIN IMMEDIATE");
    for (int i = read_version(database); database->result >= 0 && i < database->version; i++)
        run_script(database, database->schema->migrations[i]);
    CLEANUP(freep)
    char *end = xasprintf("PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
                          database->schema->application, database->version);
    run_script(database, end);
}

static void open_file(struct database *database)
{
    CLEANUP(freep)
    char *folder = xmemdup(database->path, strrchr(database->path, '/') - database->path);
    file_make_folders(folder, 0700, &(struct error){0});
    /* SQLite would let others read it, and gives its log the same mode. */
    int fd = open(database->path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        database_fail(database, EIO, "cannot open %s: %s", database->path, strerror(errno));
    closep(&fd);
    check_header(database);
    if (database->result < 0 ||
        !check(database, sqlite3_open_v2(database->path, &database->sqlite,
                                         SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL)))
        return;
    sqlite3_busy_timeout(database->sqlite, BUSY_TIMEOUT_MS);

    /* A later version may so far be only in the log. */
    sqlite3_db_config(database->sqlite, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    int version = read_version(database);
    sqlite3_db_config(database->sqlite, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, database->result < 0,
                      NULL);
    /* A small cache, since each tenant has one, and the kernel has the file anyway. */
    run_script(database,
               "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA cache_size = -128");
    if (version < database->version) /* first, so that a new file's header says what it is */
        migrate(database);
    run_script(database, "PRAGMA journal_mode = WAL");
}

void database_begin(struct database *database, bool writes)
{
    if (!database->sqlite)
        open_file(database);
    run_script(database, writes ? "BEGIN IMMEDIATE" : "BEGIN");
    check_version(database, query_number(QUERY(database, "PRAGMA user_version")));
}

int database_end(struct database *database, struct error *error)
{
    if (database->sqlite)
        run_script(database, "COMMIT");
    int r = database->result;
    if (r < 0)
        *error = database->error;
    /* Closing rolls back, and whatever was wrong may be mended by the next time. */
    if (r == -EIO)
        close_file(database);
    else if (r < 0)
        sqlite3_exec(database->sqlite, "ROLLBACK", NULL, NULL, NULL);
    database->result = 0;
    return r;
}

void database_scrub(struct database *database)
{
    if (database->sqlite)
        sqlite3_wal_checkpoint_v2(database->sqlite, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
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
