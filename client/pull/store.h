/*
 * Writing one snapshot into the cache (base/hub.h), beside other programs that do the same.
 *
 * Each name appears whole or not at all. Nothing is written that is already there, so that a repeat
 * works on a read-only cache.
 */
#pragma once

#include "client/pull/remote.h"

struct store {
    char *cache, *repo, *locks, *snapshot, *no_exist; /* folders, which may not exist yet */
    struct remote *remote;                            /* borrowed */
    uint64_t n_received;
};

/* `remote` is open. */
struct store store_make(struct remote *remote);
void store_free(struct store *store);

/* Whether the hub has already said that the commit has no such file. */
bool store_knows_absent(const struct store *store, const char *name);

/* Puts the file into the snapshot, downloading it if need be, or else records its absence. */
int store_add(struct store *store, const struct remote_file *file, struct error *error);

/* Adds large files, unless the disk cannot take what is still missing of them. */
int store_add_weights(struct store *store, const struct remote_file *files, size_t n_files,
                      struct error *error);

/* Points the revision at the snapshot, which is how readers find it. */
int store_publish(const struct store *store, struct error *error);
