/*
 * Ollama's stores, which are only ever read: $OLLAMA_MODELS, or else the user's and its service's.
 *
 *   STORE/manifests-v2/HOST/OWNER/MODEL/TAG   JSON that names layers by their digests
 *        /manifests/HOST/OWNER/MODEL/TAG      the same, as older releases keep it
 *        /blobs/sha256-DIGEST                 the model's layer is a GGUF file
 *
 * A name is compared with what the folders list, and a digest is checked, so neither can lead
 * outside a store.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

enum ollama_layer {
    OLLAMA_WEIGHTS,
    OLLAMA_SYSTEM,
    OLLAMA_PARAMETERS,
    OLLAMA_MESSAGES,
    OLLAMA_N_LAYERS,
};

/* The blobs of one manifest, all readable and of their stated sizes. */
struct ollama_layers {
    char *paths[OLLAMA_N_LAYERS]; /* NULL for a layer that it lacks, which the weights never are */
    bool has_go_template;
};

void ollama_layers_free(struct ollama_layers *layers);

/*
 * The manifest of [[HOST/]OWNER/]MODEL[:TAG], in any letter case. OWNER/MODEL may also be what
 * Ollama took from Hugging Face. -ESRCH: no store has that name; -ENODATA: it has no GGUF file.
 * *manifest starts with the canonical path of its store, and the caller frees it.
 */
int ollama_find_manifest(const char *ref, char **manifest, struct error *error);

/* The same, but gives the model's GGUF file. */
int ollama_find(const char *ref, char **path, struct error *error);

/* Whether `path` lies where a store keeps a manifest. */
bool ollama_is_manifest(const char *path);

/* Reads the manifest at such a path. Free `out` even on failure. */
int ollama_read_layers(const char *manifest, struct ollama_layers *out, struct error *error);

/* Gives each manifest's name, as `ollama list` shows it. One may come more than once. */
void ollama_list(void (*visit)(const char *name, void *context), void *context);

/* The readable blob of that SHA-256 and size, or NULL. The caller frees. */
char *ollama_blob(const char *digest, uint64_t size);

/* A store that this user may not look into, or NULL. The caller frees. */
char *ollama_closed_store(void);
