/* The files of a GGUF model: one, or a set that is named NAME-00001-of-0000N.gguf and so on. */
#pragma once

#include "common/gguf/gguf.h"

/* The first file holds the keys. A zeroed struct is empty. */
struct shards {
    struct gguf **files;
    int n;
};

/* Opens every file of the set that `path` belongs to. Free `out` even on failure. */
int shards_open(const char *path, struct shards *out, struct error *error);
void shards_free(struct shards *shards);

/*
 * The path of shard `index` (from 0) of the set that `path` belongs to, going by its name alone.
 * NULL if `path` is not named as a shard, or the set is smaller. The caller frees it.
 */
char *shards_path(const char *path, int index);
