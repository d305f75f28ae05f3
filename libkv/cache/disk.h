/*
 * The disk tier's folder: a private file for each record, named by its key, size and tenant.
 *
 * There is no index to damage, and any file may be removed at any time. A held page's file is
 * read-only, and its modification time is its last use. Nothing is synced, since a torn file only
 * fails its checksum.
 */
#pragma once

#include "base/error.h"
#include "cache/key.h"

struct disk_file {
    struct page_key key;
    size_t size;
    uint32_t tenant;
};

/* Calls `found` for each file, and reads nothing but the folder. */
void disk_list(const char *folder, void (*found)(void *context, const struct disk_file *file),
               void *context);

/* What may be written before the cache starts to crowd out transcripts. May be negative. */
int64_t disk_room(const char *folder);

int disk_write(const char *folder, const struct disk_file *file, const void *bytes, bool held,
               struct error *error);

/* Fills file->size bytes, and counts as a use. */
bool disk_read(const char *folder, const struct disk_file *file, void *bytes);

/* False if the file is gone. */
bool disk_examine(const char *folder, const struct disk_file *file, bool *held, int64_t *used_ns);
void disk_hold(const char *folder, const struct disk_file *file, bool held);
int disk_remove(const char *folder, const struct disk_file *file, struct error *error);
