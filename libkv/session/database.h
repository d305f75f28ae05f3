/*
 * One SQLite file with a versioned schema. Only database.c and dbfile.c call SQLite.
 *
 * All work is done in transactions. A committed transaction is in the file that the path names at
 * that time, and no file keeps the bytes that it deleted. Errors are sticky: after the first
 * failure in a transaction, statements do nothing, and database_end reports the failure, as -ENOSPC
 * if the disk is full. One thread at a time may use a database.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/buf.h"
#include "common/base/error.h"

struct schema {
    int32_t application;           /* SQLite's application_id */
    const char *const *migrations; /* Entry i takes version i to i + 1. NULL ends the list. */
};

struct database;

/* Borrows the schema. */
struct database *database_new(const char *path, const struct schema *schema);
void database_free(struct database *database);

bool database_exists(const struct database *database);

/* Between transactions: whether the file has been deleted or replaced since the last call. */
bool database_was_replaced(struct database *database);

/* Outside a transaction: refuses a file of a later version, as any transaction would. */
int database_check_version(struct database *database, struct error *error);

void database_begin(struct database *database, bool writes);
int database_end(struct database *database, struct error *error);

/* The bytes in use, without the free pages. */
uint64_t database_bytes(struct database *database);

/* Fails the transaction with the errno `code`, unless it has failed already. */
void database_fail(struct database *database, int code, const char *format, ...) PRINTF(3, 4);

/*
 * Notes that the transaction deletes users' text, which must not come back after a power cut. The
 * journal is then also synced after it is wiped.
 */
void database_note_removal(struct database *database);

/* Zeroes up to `size` bytes of a text or blob in place, and returns how many it zeroed. */
size_t database_zero(struct database *database, const char *table, const char *column,
                     int64_t rowid, size_t offset, size_t size);

/* A statement's parameter, borrowed. A NULL text or blob is bound as SQL's NULL. */
struct argument {
    enum { ARGUMENT_END, ARGUMENT_INT, ARGUMENT_TEXT, ARGUMENT_BLOB } kind;
    int64_t number; /* or the blob's size */
    const void *bytes;
};

#define SQL_INT(value) ((struct argument){ARGUMENT_INT, (int64_t)(value), NULL})
#define SQL_TEXT(text) ((struct argument){ARGUMENT_TEXT, 0, text})
#define SQL_BLOB(bytes, size) ((struct argument){ARGUMENT_BLOB, (int64_t)(size), bytes})

struct query {
    struct database *database;
    struct sqlite3_stmt *statement;
};

/* `sql` must be a literal, since prepared statements are cached by its address. */
struct query query_start(struct database *database, const char *sql,
                         const struct argument *arguments);
bool query_next(struct query *query);
void query_end(struct query *query);

/* The first column of the first row, or 0. */
int64_t query_number(struct query query);

/* Runs a statement, and returns the number of rows that it changed. */
int query_run(struct query query);

#define QUERY(database, sql, ...)                                                      \
    query_start(database, "" sql,                                                      \
                (const struct argument[]){                                             \
                    {ARGUMENT_END, 0, NULL}, ##__VA_ARGS__, {ARGUMENT_END, 0, NULL}} + \
                    1)
#define EXECUTE(...) query_run(QUERY(__VA_ARGS__))

/* Columns of the current row. Text and blobs are valid until the next row, and NULL for NULL. */
int64_t query_int(const struct query *query, int column);
const char *query_text(const struct query *query, int column);
const void *query_blob(const struct query *query, int column, size_t *size);

/* The caller frees the copy, which is NULL for NULL. */
char *query_text_copy(const struct query *query, int column);

/* Token ids are stored in 4 bytes each, little-endian. The caller owns these results. */
struct buf database_blob_of(const struct tokens *ids);
struct tokens query_tokens(const struct query *query, int column);
