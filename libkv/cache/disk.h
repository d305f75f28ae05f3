/*
 * The files of the disk tier: one private file for each record, named KEY-SIZE-TENANT[-OWNER].
 *
 * There is no index file to damage, and any file may be removed at any time. A file is read-only if
 * its page is held, and its modification time is the page's last use. Nothing is synced, since a
 * torn file only fails its checksum.
 */
#pragma once

#include "common/base/error.h"
#include "libkv/cache/key.h"

struct disk_file {
    struct page_key key;
    size_t size;
    uint32_t tenant;
    int64_t owner; /* or 0 */
};

/* Distinguishes a folder from a later folder at the same path. All zero if there is no folder. */
struct disk_identity {
    uint64_t device, inode;
    int64_t born_ns; /* Inode numbers are reused. */
};

/* False if the file system gives an error other than that the folder is missing. */
bool disk_identify(const char *folder, struct disk_identity *out);

/* Calls `found` for each page file. Reads only the names. */
void disk_list(const char *folder, void (*found)(void *context, const struct disk_file *file),
               void *context);

/* Free bytes on the folder's disk, less a reserve for the session stores. May be negative. */
int64_t disk_available_bytes(const char *folder);

int disk_write(const char *folder, const struct disk_file *file, const void *bytes, bool held,
               int64_t used_ms, struct error *error);

/* Reads file->size bytes. False if the file is missing or too short. */
bool disk_read(const char *folder, const struct disk_file *file, void *bytes);

struct disk_status {
    bool held;
    int64_t used_ms;
    int64_t changed_ns; /* ctime, which orders files that have the same `used_ms` */
};

/* All zero if the file is gone. */
struct disk_status disk_examine(const char *folder, const struct disk_file *file);
void disk_set_used(const char *folder, const struct disk_file *file, int64_t used_ms);
void disk_hold(const char *folder, const struct disk_file *file, bool held);
int disk_remove(const char *folder, const struct disk_file *file, struct error *error);
