/*
 * A SQLite VFS for the database file and its rollback journal, with two guarantees that SQLite
 * does not give.
 *
 * No deleted bytes stay in either file. `secure_delete` alone misses the stale cells that a B-tree
 * rebalance leaves between a page's header and its content, the free pages that a rolled-back
 * transaction has written, and the journal.
 *
 * A file that replaces the database is not damaged, either by a connection that has the old file
 * open or by a journal or write-ahead log that the old file left.
 */
#pragma once

#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>

/* The name to give sqlite3_open_v2. Every connection below must use this VFS. */
const char *dbfile_vfs(void);

/* Tells a database from another file that takes its place. All zero if there is no file. */
struct dbfile_identity {
    uint64_t inode;
    uint32_t n_changes; /* SQLite's change counter, which is lower in an earlier copy */
};

/* Must not be called while a connection is open: closing any descriptor drops its POSIX locks. */
struct dbfile_identity dbfile_identify(const char *path);

/* Whether the journal has all the room that dbfile_wipe_journal would keep. */
bool dbfile_has_reserve(sqlite3 *sqlite);

/* Reads the header without a lock. */
bool dbfile_uses_wal(sqlite3 *sqlite);

/* Whether the connection has written to the database, as it does to roll back after a crash. */
bool dbfile_was_written(sqlite3 *sqlite);

/* Whether the file was deleted, renamed or overwritten since the connection locked it. */
bool dbfile_is_replaced(sqlite3 *sqlite);

/* The functions below need the write lock, and no uncommitted change in the file. */

/* Zeroes the pages on the free list. */
void dbfile_wipe_free_pages(sqlite3 *sqlite);

/* Also zeroes the unused part of every other page, for a file written without this VFS. */
void dbfile_wipe_all(sqlite3 *sqlite);

/*
 * Zeroes the journal, and keeps some of it allocated, so that a small transaction needs no free
 * disk space. Returns false, and changes nothing, if a rollback still needs the journal.
 */
bool dbfile_wipe_journal(sqlite3 *sqlite, bool syncs);
