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
    char *paths[OLLAMA_N_LAYERS]; /* NULL for an absent layer; the weights are always present */
    bool has_go_template;
};

void ollama_layers_free(struct ollama_layers *layers);

/*
 * Finds the manifest of [[HOST/]OWNER/]MODEL[:TAG], ignoring case. OWNER/MODEL also matches a model
 * that Ollama pulled from Hugging Face. Returns -ESRCH if no store has the name, and -ENODATA if
 * the model has no GGUF file. *manifest starts with its store's canonical path; the caller frees
 * it.
 */
int ollama_find_manifest(const char *ref, char **manifest, struct error *error);

/* Like ollama_find_manifest, but gives the model's GGUF file. */
int ollama_find(const char *ref, char **path, struct error *error);

/* Whether `path` lies where a store keeps a manifest. */
bool ollama_is_manifest(const char *path);

/* Reads a manifest, whose path must satisfy ollama_is_manifest. Free `out` even on failure. */
int ollama_read_layers(const char *manifest, struct ollama_layers *out, struct error *error);

/* Visits each manifest's name, as `ollama list` shows it. A name may repeat. */
void ollama_list(void (*visit)(const char *name, void *context), void *context);

/* The readable blob of that SHA-256 and size, or NULL. The caller frees. */
char *ollama_blob(const char *digest, uint64_t size);

/* The first store that this user may not read, or NULL. The caller frees. */
char *ollama_unreadable_store(void);
