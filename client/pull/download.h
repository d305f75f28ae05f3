/*
 * Downloads one file from the hub, with resumption and checksum verification.
 *
 * Bytes go to PATH.incomplete, and are hashed as they arrive. PATH appears only after the size and
 * checksum match and the data is synced. Any other failure keeps the partial file for the next
 * attempt.
 */
#pragma once

#include <sys/types.h>

#include "client/pull/remote.h"

#define DOWNLOAD_SUFFIX ".incomplete"

/* Verifies that `path`, which another program wrote, has the checksum of `file`. */
int download_verify(struct remote *remote, const struct remote_file *file, const char *path,
                    struct error *error);

/* The caller holds the file's lock. Adds what came over the network to *n_received. */
int download_file(struct remote *remote, const struct remote_file *file, const char *path,
                  mode_t mode, uint64_t *n_received, struct error *error);
