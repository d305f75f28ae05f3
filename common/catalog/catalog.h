/* The models on this machine, by the names that users give them. Nothing here uses the network. */
#pragma once

#include "common/catalog/hub.h"

/*
 * The folder, GGUF file or Ollama manifest of the model `ref`, which is the first of these to
 * exist: a path, a hub id in the cache, or a name in Ollama's store. -ENOENT says how to get it.
 * The caller frees *path, which is canonical but for a file's own name, since that leads to the
 * other shards.
 */
int catalog_resolve(const char *ref, char **path, struct error *error);

/* A hub id in the cache. Without a tag it is the safetensors weights, or else the usual GGUF. */
int catalog_find_pulled(const struct hub_name *name, char **path, struct error *error);

/* All that is whole, sorted by name. `warn`, unless NULL, hears why a name of Ollama's is not. */
int catalog_list(struct hub_models *out, void (*warn)(const char *message), struct error *error);
