/*
 * The Hugging Face cache on disk, which other programs share. Nothing here uses the network.
 *
 *   CACHE/models--OWNER--NAME/refs/REVISION            a commit id
 *                            /snapshots/COMMIT/FILE    a link to a blob
 *                            /blobs/ETAG
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* The cache's folder, from the environment as huggingface_hub reads it. The caller frees. */
char *hub_cache_folder(void);

/*
 * The folder of the model `ref`: an existing folder itself, or else the cached snapshot of the hub
 * id OWNER/NAME[@REVISION]. -ENOENT says how to get it. *folder is canonical, and the caller frees
 * it.
 */
int hub_resolve(const char *ref, char **folder, struct error *error);

struct hub_model {
    char *id, *folder;
    char *type;          /* config.json's model_type, or "" */
    uint64_t size_bytes; /* of its safetensors files */
};

struct hub_models {
    struct hub_model *models;
    size_t n, capacity;
};

/* The cached models that have a config.json and safetensors weights, sorted by id. */
int hub_list(struct hub_models *out, struct error *error);
void hub_models_free(struct hub_models *models);
