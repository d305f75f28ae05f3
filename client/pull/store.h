/*
 * Writes one snapshot into the hub cache (common/catalog/hub.h), which other programs may be
 * writing too.
 *
 * Every file appears atomically. Nothing that already exists is rewritten, so repeating a pull
 * works on a read-only cache.
 */
#pragma once

#include <sys/types.h>

#include "client/pull/remote.h"

struct store {
    char *cache, *repo, *locks, *snapshot, *no_exist; /* folders, which may not exist yet */
    struct remote *remote;                            /* borrowed */
    mode_t blob_mode;                                 /* of a download, before the umask */
    uint64_t n_received;
};

/* `remote` must be open. */
struct store store_make(struct remote *remote);
void store_free(struct store *store);

/* Looks a file up on the hub, unless .no_exist records that it is absent. Borrows `name`. */
int store_look_up(const struct store *store, const char *name, struct remote_file *file,
                  struct error *error);

/* Whether the snapshot has the file. */
bool store_has(const struct store *store, const struct remote_file *file);

/* The canonical path of the cache's whole copy of the file, or NULL. The caller frees. */
char *store_find(const struct store *store, const struct remote_file *file);

/* Puts the file into the snapshot, downloading it if need be, or else records its absence. */
int store_add(struct store *store, const struct remote_file *file, struct error *error);

int store_add_all(struct store *store, const struct remote_file *files, size_t n_files,
                  struct error *error);

/* Fails if the disk has no space for the parts of the files that are still missing. */
int store_check_room(const struct store *store, const struct remote_file *files, size_t n_files,
                     struct error *error);

/* Points the revision at the snapshot, which is how readers find it. */
int store_publish(const struct store *store, struct error *error);
