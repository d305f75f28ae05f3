/*
 * GGUF models in the Hugging Face cache (hub.h), and in $LLAMA_CACHE, which has the same layout.
 *
 * They are fetched one at a time, and each fetch moves `main` to a snapshot that lacks the others.
 * So what that snapshot lacks is looked for in the earlier ones, newest first.
 */
#pragma once

#include <limits.h>

#include "common/catalog/hub.h"
#include "common/gguf/gguf.h"

struct hub_gguf {
    char snapshot[PATH_MAX];      /* It ends with the commit id. */
    char name[VARIANT_NAME_SIZE]; /* the first shard's, within that */
};

/* The model that the name's tag picks, if it is whole; else -ENOENT, which says what is missing. */
int hub_gguf_find(const struct hub_name *name, struct hub_gguf *out, struct error *error);

/* Adds every whole one, as ID:TAG, or as ID:TAG@COMMIT if only that finds it. */
void hub_gguf_list(struct hub_models *out);

/* Its general.architecture, safe to print, or "". The caller frees. */
char *hub_gguf_architecture(const struct gguf *file);

/* Adds one file, whatever holds it. */
void hub_gguf_add(struct hub_models *out, const char *id, const char *path, uint64_t size_bytes);
