/*
 * The disk tier's folder: a private file for each record, named by its key, size, tenant and
 * any owner.
 *
 * There is no index to damage, and any file may be removed at any time. A held page's file is
 * read-only, and its modification time is its last use. Nothing is synced, since a torn file only
 * fails its checksum.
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

/* Tells one folder from another that takes its path. Zero for none. */
struct disk_identity {
    uint64_t device, inode;
    int64_t born_ns; /* Inode numbers are reused. */
};

/* False if the file system will not say. */
bool disk_identify(const char *folder, struct disk_identity *out);

/* Calls `found` for each file, and reads nothing but the folder. */
void disk_list(const char *folder, void (*found)(void *context, const struct disk_file *file),
               void *context);

/* What may be written before the cache starts to crowd out transcripts. May be negative. */
int64_t disk_available_bytes(const char *folder);

int disk_write(const char *folder, const struct disk_file *file, const void *bytes, bool held,
               int64_t used_ms, struct error *error);

/* Fills file->size bytes. */
bool disk_read(const char *folder, const struct disk_file *file, void *bytes);

struct disk_status {
    bool held;
    int64_t used_ms;
    int64_t changed_ns; /* It orders the files of one request. */
};

/* Zero if the file is gone. */
struct disk_status disk_examine(const char *folder, const struct disk_file *file);
void disk_set_used(const char *folder, const struct disk_file *file, int64_t used_ms);
void disk_hold(const char *folder, const struct disk_file *file, bool held);
int disk_remove(const char *folder, const struct disk_file *file, struct error *error);

/* Old names. */
#define disk_room disk_available_bytes
