/* Resolves model names to local files, and lists local models. Nothing here uses the network. */
#pragma once

#include "common/catalog/hub.h"

/*
 * Resolves `ref` to a model folder, a GGUF file or an Ollama manifest. It tries `ref` as a path, as
 * a hub id in the cache, then as a name in Ollama's store. With -ENOENT, the message says how to
 * get the model.
 *
 * The caller frees *path. It is canonical, except that a file's own name is not resolved, because
 * the names of the other shards are derived from it.
 */
int catalog_resolve(const char *ref, char **path, struct error *error);

/* Resolves a hub id in the cache. Without a tag it prefers safetensors to the default GGUF file. */
int catalog_find_pulled(const struct hub_name *name, char **path, struct error *error);

/* Lists complete models, sorted by name. `warn`, unless NULL, is told of unusable Ollama models. */
int catalog_list(struct hub_models *out, void (*warn)(const char *message), struct error *error);
