/*
 * One file from the hub to the disk, resumed and verified.
 *
 * Bytes gather in PATH.incomplete, and are hashed as they arrive. PATH appears only once size and
 * checksum are right and the bytes are on the disk. Whatever else stops a download, what it has so
 * far stays for the next one.
 */
#pragma once

#include <sys/types.h>

#include "client/pull/remote.h"

#define DOWNLOAD_SUFFIX ".incomplete"

/* Reads the whole of `path`, which another program wrote, and fails unless it is that file. */
int download_verify(struct remote *remote, const struct remote_file *file, const char *path,
                    struct error *error);

/* The caller holds the file's lock. Adds what came over the network to *n_received. */
int download_file(struct remote *remote, const struct remote_file *file, const char *path,
                  mode_t mode, uint64_t *n_received, struct error *error);
