/* The files of a GGUF model: one, or a set that is named NAME-00001-of-0000N.gguf and so on. */
#pragma once

#include "common/gguf/gguf.h"

/* The first file holds the keys. A zeroed struct is empty. */
struct shards {
    struct gguf **files;
    int n;
};

/* Opens all of the set that `path` is one of. Free `out` even on failure. */
int shards_open(const char *path, struct shards *out, struct error *error);
void shards_free(struct shards *shards);

/* By names alone: the path of file `index`, from 0, of that set; or NULL. The caller frees. */
char *shards_path(const char *path, int index);
