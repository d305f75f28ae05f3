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

#include "base/error.h"

/*
 * The GGUF file of [[HOST/]OWNER/]MODEL[:TAG], in any letter case. OWNER/MODEL may also be what
 * Ollama took from Hugging Face. -ESRCH: no store has that name; -ENODATA: it has no GGUF file.
 * *path is canonical but for its last part, and the caller frees it.
 */
int ollama_find(const char *ref, char **path, struct error *error);

/* Gives each manifest's name, as `ollama list` shows it. One may come more than once. */
void ollama_list(void (*visit)(const char *name, void *context), void *context);

/* The readable blob of that SHA-256 and size, or NULL. The caller frees. */
char *ollama_blob(const char *digest, uint64_t size);

/* A store that this user may not look into, or NULL. The caller frees. */
char *ollama_closed_store(void);
