/*
 * GGUF models in the Hugging Face cache (hub.h), and in $LLAMA_CACHE, which has the same layout.
 *
 * A repository's GGUF files are downloaded one at a time, and each download may move `main` to a
 * snapshot that lacks the others. So a lookup falls back to older snapshots, newest first.
 */
#pragma once

#include <limits.h>

#include "common/catalog/hub.h"
#include "common/gguf/gguf.h"

struct hub_gguf {
    char snapshot[PATH_MAX];      /* a path that ends with the commit id */
    char name[VARIANT_NAME_SIZE]; /* the first shard's path within the snapshot */
};

/* Finds the complete model that the name's tag selects. With -ENOENT, says what is missing. */
int hub_gguf_find(const struct hub_name *name, struct hub_gguf *out, struct error *error);

/* Adds every complete model, as ID:TAG, or as ID:TAG@COMMIT if the short name would not find it. */
void hub_gguf_list(struct hub_models *out);

/* Adds one GGUF model from any store, unless `id` is already listed. */
void hub_gguf_add(struct hub_models *out, const char *id, const char *path, uint64_t size_bytes);
