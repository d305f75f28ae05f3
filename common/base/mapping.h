/*
 * Read-only mappings of files that another program may truncate while they are read.
 *
 * Reading past the new end of such a file raises SIGBUS. A handler then replaces the mapping with
 * zeros and marks it as failed, so the reader carries on, and must ask mapping_has_failed before it
 * trusts what it read. A file that is rewritten in place raises nothing: compare its timestamps.
 *
 * Any thread may call these. `inside` is any address within a mapping.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"

/* `path` is only for the error. */
int mapping_open(int fd, size_t size, const char *path, const char **out, struct error *error);

/* NULL is ignored. */
void mapping_close(const void *inside);

/* False for an address that is in no mapping. */
bool mapping_has_failed(const void *inside);

/*
 * Replaces a mapping with a private copy at the same address, which later changes to the file
 * cannot reach. Safe to repeat. machine_release would zero the copy.
 */
int mapping_make_private(const void *inside, struct error *error);
