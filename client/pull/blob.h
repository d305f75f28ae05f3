/*
 * Locking a blob of the cache, and making one from Ollama's copy of the same bytes.
 *
 * A blob is never a symbolic link to Ollama's file. Programs that clean the cache resolve links,
 * and would delete that file.
 */
#pragma once

#include "client/pull/progress.h"
#include "common/base/error.h"

/*
 * Returns a descriptor that holds the lock of the blob `etag`, in the folder `locks`. The lock is
 * the kernel's, so it never goes stale. `name` is for messages.
 */
int blob_lock(const char *locks, const char *etag, const char *name, struct progress *progress,
              struct error *error);

/* Whether a hard link to `source` can be made in `folder`, so that sharing needs no disk space. */
bool blob_can_link(const char *source, const char *folder);

/* Makes `blob` a hard link to `source`, or else a copy. The caller holds the blob's lock. */
int blob_share(const char *source, const char *blob, struct progress *progress,
               struct error *error);

/*
 * Replaces each blob of the cache that is a symbolic link to Ollama's file, as blob_share does. A
 * link that cannot be replaced is removed.
 */
void blob_replace_symlinks(struct progress *progress);
