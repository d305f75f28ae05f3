/*
 * The Hugging Face cache on disk, which other programs share. Nothing here uses the network.
 *
 *   CACHE/models--OWNER--NAME/refs/REVISION            a commit id
 *                            /snapshots/COMMIT/FILE    a link to a blob
 *                            /blobs/ETAG
 *                            /.no_exist/COMMIT/FILE    empty: the commit has no such file
 *   CACHE/.locks/models--OWNER--NAME/ETAG.lock         flock(2), held while a blob is written
 *
 * Other programs fetch single files, so a ref does not prove that its snapshot is whole. Every name
 * that these functions give has been checked, and cannot lead outside the cache.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/buf.h"
#include "common/catalog/variant.h"

#define HUB_NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."
#define HUB_WEIGHTS "model.safetensors"
#define HUB_INDEX "model.safetensors.index.json"

enum { HUB_SHA1_DIGITS = 40, HUB_SHA256_DIGITS = 64 };

/* Paths from the environment, as huggingface_hub reads it. The caller frees. */
char *hub_cache_folder(void);
char *hub_token_path(void);

struct hub_name {
    char id[200];                /* OWNER/NAME, or a bare NAME */
    char revision[200];          /* a branch, a tag or a commit id */
    char tag[VARIANT_NAME_SIZE]; /* selects a GGUF file, or "" */
};

/* Reads ID[:TAG][@REVISION], or the address of a model's page. The revision defaults to main. */
int hub_parse_name(const char *text, struct hub_name *out, struct error *error);

/* "models--OWNER--NAME". The caller frees. */
char *hub_repo_name(const struct hub_name *name);

/*
 * The inverse of hub_repo_name, not validated. NULL if the folder is not a model's. Caller frees.
 */
char *hub_repo_id(const char *repo_name);

/* Reads the commit id that `revision` names in the folder `repo` into the empty `commit`. */
int hub_read_ref(const char *repo, const char *revision, struct buf *commit, struct error *error);

/* Adds the size of folder/name to *size_bytes. */
int hub_add_size(const char *folder, const char *name, uint64_t *size_bytes, struct error *error);

/* Whether `text` is exactly `n_digits` of lower-case hexadecimal. */
bool hub_is_digest(const char *text, size_t n_digits);

/*
 * The cached snapshot, if it has config.json and all its safetensors weights; else -ENOENT, which
 * says what is missing. The caller frees *folder, which ends with the commit id.
 */
int hub_find(const struct hub_name *name, char **folder, struct error *error);

struct hub_shards {
    char **names;
    size_t n, capacity;
};

/* The files that the folder's HUB_INDEX names, each once, sorted. Free `out` even on failure. */
int hub_read_shards(const char *folder, struct hub_shards *out, struct error *error);
void hub_shards_free(struct hub_shards *shards);

struct hub_model {
    char *id, *folder;   /* for a GGUF model, `folder` is its first file */
    char *type;          /* config.json's model_type, GGUF's general.architecture, or "" */
    uint64_t size_bytes; /* of the files that hold its weights */
};

struct hub_models {
    struct hub_model *models;
    size_t n, capacity;
};

/*
 * The cached models that have a config.json and safetensors weights. One that has no usable
 * main revision is listed as ID@COMMIT, once for each usable snapshot.
 */
int hub_list(struct hub_models *out, struct error *error);
void hub_models_free(struct hub_models *models);
