/* The offsets here are those of SQLite's file format, which is stable and documented. */
#include "libkv/session/dbfile.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"

enum {
    HEADER_BYTES = 100,
    HEADER_PAGE_SIZE = 16,
    HEADER_WRITE_VERSION = 18, /* 1 with a rollback journal, 2 with a write-ahead log */
    HEADER_CHANGE_COUNTER = 24,
    HEADER_PAGE_COUNT = 28,
    HEADER_FREE_LIST = 32,
    HEADER_AUTO_VACUUM = 52,
    JOURNAL_SECTOR_SIZE = 20,
    PAGE_BYTES_MAX = 1 << 16,
};

enum { JOURNAL_RESERVE_BYTES = 256 << 10, JOURNAL_CHUNK_BYTES = 16 << 10 };

/* Our state for an open database file. It lies in memory after the system VFS's own. */
struct dbfile {
    sqlite3_io_methods methods;
    const sqlite3_io_methods *system;
    const char *path;
    uint8_t header[HEADER_BYTES]; /* as it was when locked, or as this connection wrote it */
    bool is_locked, was_written;
};

static sqlite3_vfs vfs, *system_vfs;
static const uint8_t zeros[PAGE_BYTES_MAX];

static uint32_t be16_at(const uint8_t *bytes)
{
    return bytes[0] << 8 | bytes[1];
}

static uint32_t be32_at(const uint8_t *bytes)
{
    return be16_at(bytes) << 16 | be16_at(bytes + 2);
}

static struct dbfile *dbfile_of(sqlite3_file *file)
{
    return CONTAINER_OF((sqlite3_io_methods *)file->pMethods, struct dbfile, methods);
}

static sqlite3_file *file_of(sqlite3 *sqlite, int which)
{
    sqlite3_file *file = NULL;
    sqlite3_file_control(sqlite, "main", which, &file);
    return file;
}

/* What lies past the end of the file reads as zeros. */
static bool read_at(sqlite3_file *file, void *bytes, int size, int64_t offset)
{
    int status = file->pMethods->xRead(file, bytes, size, offset);
    return status == SQLITE_OK || status == SQLITE_IOERR_SHORT_READ;
}

static int64_t size_of(sqlite3_file *file)
{
    sqlite3_int64 size = 0;
    file->pMethods->xFileSize(file, &size);
    return size;
}

/* Journals and write-ahead logs that belong to another file */

/*
 * A transaction journals page 1 first (see database.c), and adds one to its change counter. So a
 * journal whose counter is further from the database's was written for another file.
 */
static bool is_foreign_journal(const char *path, const uint8_t *header)
{
    uint8_t start[JOURNAL_SECTOR_SIZE + 4], record[4 + HEADER_BYTES];
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && read(fd, start, sizeof start) == sizeof start && start[0] != 0 &&
           pread(fd, record, sizeof record, be32_at(start + JOURNAL_SECTOR_SIZE)) ==
               sizeof record &&
           be32_at(record) == 1 &&
           be32_at(header + HEADER_CHANGE_COUNTER) - be32_at(record + 4 + HEADER_CHANGE_COUNTER) >
               1;
}

/* SQLite would apply any log that has the right name. */
static void remove_foreign_logs(const struct dbfile *own)
{
    if (memcmp(own->header, "SQLite format 3", 16) != 0)
        return;
    CLEANUP(freep) char *journal = xasprintf("%s-journal", own->path);
    CLEANUP(freep) char *wal = xasprintf("%s-wal", own->path);
    CLEANUP(freep) char *wal_index = xasprintf("%s-shm", own->path);
    if (is_foreign_journal(journal, own->header))
        unlink(journal);
    if (own->header[HEADER_WRITE_VERSION] == 1) {
        unlink(wal);
        unlink(wal_index);
    }
}

/* SQLite looks for logs just after it takes the shared lock, under which the header is stable. */
static int lock_file(sqlite3_file *file, int level)
{
    struct dbfile *own = dbfile_of(file);
    int status = own->system->xLock(file, level);
    if (status != SQLITE_OK || level != SQLITE_LOCK_SHARED)
        return status;
    if (!read_at(file, own->header, HEADER_BYTES, 0))
        return SQLITE_IOERR_READ;
    own->is_locked = true;
    int has_moved = 0;
    own->system->xFileControl(file, SQLITE_FCNTL_HAS_MOVED, &has_moved);
    if (has_moved) /* The logs at its path are the new file's. */
        return SQLITE_IOERR_LOCK;
    remove_foreign_logs(own);
    return SQLITE_OK;
}

/* Whether a program that takes no lock, such as cp, has overwritten the file. */
static bool is_overwritten(sqlite3_file *file)
{
    uint8_t header[HEADER_BYTES];
    return !read_at(file, header, HEADER_BYTES, 0) ||
           memcmp(header, dbfile_of(file)->header, HEADER_BYTES) != 0;
}

/* Wiping */

/*
 * Zeroes the gap between a B-tree page's cell pointers and its cells. Returns whether that changed
 * the page.
 *
 * The first byte tells a B-tree page from the other kinds, which start with a page number. That
 * holds only while page numbers are below 2^24 and there are no pointer-map (auto-vacuum) pages.
 */
static bool wipe_gap(const uint8_t *header, uint8_t *page, uint32_t size, int64_t offset)
{
    enum { INNER_INDEX = 2, INNER_TABLE = 5, LEAF_INDEX = 10, LEAF_TABLE = 13 };
    const uint8_t *node = page + (offset == 0 ? HEADER_BYTES : 0);
    bool is_leaf = *node == LEAF_INDEX || *node == LEAF_TABLE;
    if ((!is_leaf && *node != INNER_INDEX && *node != INNER_TABLE) ||
        be32_at(header + HEADER_AUTO_VACUUM) || be32_at(header + HEADER_PAGE_COUNT) >= 1 << 24)
        return false;
    size_t start = (node - page) + (is_leaf ? 8 : 12) + 2 * be16_at(node + 3);
    size_t end = be16_at(node + 5) ?: PAGE_BYTES_MAX;
    if (start >= end || end > size || memcmp(page + start, zeros, end - start) == 0)
        return false;
    memset(page + start, 0, end - start);
    return true;
}

/* SQLite writes a database one whole page at a time. */
static int write_page(sqlite3_file *file, const void *bytes, int size, sqlite3_int64 offset)
{
    struct dbfile *own = dbfile_of(file);
    if (is_overwritten(file))
        return SQLITE_IOERR_WRITE;
    CLEANUP(freep) uint8_t *page = xmemdup(bytes, size);
    wipe_gap(own->header, page, size, offset);
    own->was_written = true;
    int status = own->system->xWrite(file, page, size, offset);
    if (offset == 0)
        read_at(file, own->header, HEADER_BYTES, 0);
    return status;
}

static int truncate_file(sqlite3_file *file, sqlite3_int64 size)
{
    struct dbfile *own = dbfile_of(file);
    if (is_overwritten(file))
        return SQLITE_IOERR_TRUNCATE;
    int status = own->system->xTruncate(file, size);
    read_at(file, own->header, HEADER_BYTES, 0);
    return status;
}

static int page_size_of(sqlite3_file *file)
{
    int size = (int)be16_at(dbfile_of(file)->header + HEADER_PAGE_SIZE);
    return size == 1 ? PAGE_BYTES_MAX : size;
}

/* The free list is a chain of trunk pages, each listing the next trunk and its own leaf pages. */
void dbfile_wipe_free_pages(sqlite3 *sqlite)
{
    sqlite3_file *file = file_of(sqlite, SQLITE_FCNTL_FILE_POINTER);
    int size = page_size_of(file);
    int64_t n_pages = size ? size_of(file) / size : 0;
    CLEANUP(freep) uint8_t *trunk = xmalloc(PAGE_BYTES_MAX), *leaf = xmalloc(PAGE_BYTES_MAX);
    int64_t next = be32_at(dbfile_of(file)->header + HEADER_FREE_LIST);
    for (int64_t n_seen = 0; next > 1 && next <= n_pages && n_seen < n_pages; n_seen++) {
        if (!read_at(file, trunk, size, (next - 1) * size) ||
            be32_at(trunk + 4) > (uint32_t)size / 4 - 2)
            return;
        for (size_t i = 0; i < be32_at(trunk + 4); i++) {
            int64_t number = be32_at(trunk + 8 + 4 * i), offset = (number - 1) * size;
            if (number > 1 && number <= n_pages && read_at(file, leaf, size, offset) &&
                memcmp(leaf, zeros, size) != 0)
                write_page(file, zeros, size, offset);
        }
        next = be32_at(trunk);
    }
}

/* Only unused bytes change, so a crash in the middle does no harm. */
void dbfile_wipe_all(sqlite3 *sqlite)
{
    sqlite3_file *file = file_of(sqlite, SQLITE_FCNTL_FILE_POINTER);
    int size = page_size_of(file);
    CLEANUP(freep) uint8_t *page = xmalloc(PAGE_BYTES_MAX);
    dbfile_wipe_free_pages(sqlite);
    for (int64_t offset = 0, end = size_of(file); size && offset < end; offset += size)
        if (read_at(file, page, size, offset) &&
            wipe_gap(dbfile_of(file)->header, page, size, offset))
            write_page(file, page, size, offset);
}

/* The journal's size between transactions. None journals much more than the whole database. */
static int64_t journal_reserve(sqlite3 *sqlite)
{
    int64_t n_chunks =
        size_of(file_of(sqlite, SQLITE_FCNTL_FILE_POINTER)) / JOURNAL_CHUNK_BYTES + 2;
    return MIN(n_chunks * JOURNAL_CHUNK_BYTES, JOURNAL_RESERVE_BYTES);
}

bool dbfile_has_reserve(sqlite3 *sqlite)
{
    struct stat journal;
    return stat(sqlite3_filename_journal(sqlite3_db_filename(sqlite, "main")), &journal) == 0 &&
           journal.st_size >= journal_reserve(sqlite);
}

bool dbfile_wipe_journal(sqlite3 *sqlite, bool syncs)
{
    sqlite3_file *journal = file_of(sqlite, SQLITE_FCNTL_JOURNAL_POINTER);
    uint8_t chunk[JOURNAL_CHUNK_BYTES];
    if (!journal || !journal->pMethods || !read_at(journal, chunk, 1, 0) || chunk[0] != 0)
        return false;

    int64_t reserve = journal_reserve(sqlite), size = size_of(journal), offset = 0;
    for (; offset < reserve; offset += JOURNAL_CHUNK_BYTES) {
        bool is_clean = offset + JOURNAL_CHUNK_BYTES <= size &&
                        read_at(journal, chunk, sizeof chunk, offset) &&
                        memcmp(chunk, zeros, sizeof chunk) == 0;
        if (!is_clean &&
            journal->pMethods->xWrite(journal, zeros, sizeof chunk, offset) != SQLITE_OK)
            break;
    }
    if (offset < size)
        journal->pMethods->xTruncate(journal, offset);
    if (syncs)
        journal->pMethods->xSync(journal, SQLITE_SYNC_NORMAL);
    return true;
}

/* The VFS */

static size_t own_offset(void)
{
    return DIV_UP(system_vfs->szOsFile, alignof(struct dbfile)) * alignof(struct dbfile);
}

static int open_file(sqlite3_vfs *self, const char *path, sqlite3_file *file, int flags,
                     int *out_flags)
{
    int status = system_vfs->xOpen(system_vfs, path, file, flags, out_flags);
    if (status != SQLITE_OK || !(flags & SQLITE_OPEN_MAIN_DB))
        return status;
    struct dbfile *own = (struct dbfile *)((char *)file + own_offset());
    *own = (struct dbfile){.methods = *file->pMethods, .system = file->pMethods, .path = path};
    own->methods.xLock = lock_file;
    own->methods.xWrite = write_page;
    own->methods.xTruncate = truncate_file;
    file->pMethods = &own->methods;
    return SQLITE_OK;
}

static void register_vfs(void)
{
    system_vfs = sqlite3_vfs_find(NULL);
    vfs = *system_vfs;
    vfs.zName = "kvserved";
    vfs.szOsFile = (int)(own_offset() + sizeof(struct dbfile));
    vfs.xOpen = open_file;
    sqlite3_vfs_register(&vfs, false);
}

const char *dbfile_vfs(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_vfs);
    return vfs.zName;
}

struct dbfile_identity dbfile_identify(const char *path)
{
    uint8_t counter[4] = {0};
    struct stat info;
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &info) < 0 ||
        pread(fd, counter, sizeof counter, HEADER_CHANGE_COUNTER) < 0)
        return (struct dbfile_identity){0};
    return (struct dbfile_identity){info.st_ino, be32_at(counter)};
}

bool dbfile_uses_wal(sqlite3 *sqlite)
{
    uint8_t version;
    return read_at(file_of(sqlite, SQLITE_FCNTL_FILE_POINTER), &version, 1, HEADER_WRITE_VERSION) &&
           version == 2;
}

bool dbfile_was_written(sqlite3 *sqlite)
{
    return dbfile_of(file_of(sqlite, SQLITE_FCNTL_FILE_POINTER))->was_written;
}

bool dbfile_is_replaced(sqlite3 *sqlite)
{
    sqlite3_file *file = file_of(sqlite, SQLITE_FCNTL_FILE_POINTER);
    int has_moved = 0;
    file->pMethods->xFileControl(file, SQLITE_FCNTL_HAS_MOVED, &has_moved);
    return has_moved || (dbfile_of(file)->is_locked && is_overwritten(file));
}
