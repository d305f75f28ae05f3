/*
 * One SQLite file with a versioned schema. With dbfile.h, this is the one home of SQLite.
 *
 * All work is in transactions. One that ends well is in the file that the path then names, and
 * what it deleted is in no file. The first failure in a transaction sticks: later statements do
 * nothing, and database_end reports it, as -ENOSPC if the disk is full.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/buf.h"
#include "common/base/error.h"

struct schema {
    int32_t application;
    const char *const *migrations; /* Entry i takes version i to i + 1. NULL ends them. */
};

struct database;

/* Borrows the schema. */
struct database *database_new(const char *path, const struct schema *schema);
void database_free(struct database *database);

bool database_exists(const struct database *database);

/* Between transactions: whether the file has been deleted or replaced since the last call. */
bool database_was_replaced(struct database *database);

/* Before any transaction: refuses a file of a later version, as each of those will too. */
int database_check_version(struct database *database, struct error *error);

void database_begin(struct database *database, bool writes);
int database_end(struct database *database, struct error *error);

uint64_t database_bytes(struct database *database);
void database_fail(struct database *database, int code, const char *format, ...) PRINTF(3, 4);

/* The transaction deletes users' text, so its end also syncs the wiped journal. */
void database_note_removal(struct database *database);

/* Overwrites up to `size` bytes of a text or blob in place, and returns how many there were. */
size_t database_zero(struct database *database, const char *table, const char *column,
                     int64_t rowid, size_t offset, size_t size);

/* A parameter, borrowed. A NULL text or blob is SQL's. */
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

/* `sql` must be a literal, since its statement is kept by its address. */
struct query query_start(struct database *database, const char *sql,
                         const struct argument *arguments);
bool query_next(struct query *query);
void query_end(struct query *query);

/* The first column of the first row, or 0. */
int64_t query_number(struct query query);

/* Returns how many rows it changed. */
int query_run(struct query query);

#define QUERY(database, sql, ...)                                                      \
    query_start(database, "" sql,                                                      \
                (const struct argument[]){                                             \
                    {ARGUMENT_END, 0, NULL}, ##__VA_ARGS__, {ARGUMENT_END, 0, NULL}} + \
                    1)
#define EXECUTE(...) query_run(QUERY(__VA_ARGS__))

/* Columns of the current row. Text and blobs last until the next, and are NULL for NULL. */
int64_t query_int(const struct query *query, int column);
const char *query_text(const struct query *query, int column);
const void *query_blob(const struct query *query, int column, size_t *size);

/* Token ids are stored in 4 bytes each, little-endian. The caller owns these results. */
struct buf database_blob_of(const struct tokens *ids);
struct tokens query_tokens(const struct query *query, int column);
