/*
 * Checks whether the daemon can run a model. The daemon's own loaders decide, so no list of
 * supported models is kept here.
 *
 * Before a download, the loaders read a stub of the model in a temporary folder. In the stub, each
 * missing weight file is a sparse file of the real size that holds only the header.
 */
#pragma once

#include "client/pull/store.h"

#define SUPPORT_FORCE_HINT " (--force pulls it anyway)"

/* Both return -ENOTSUP for an unsupported model. `path` is a complete folder or GGUF file. */
int support_check_path(const char *path, struct error *error);

/*
 * `files` are the GGUF shards, or the safetensors files. For safetensors, the snapshot must already
 * hold the configuration and the tokenizer.
 */
int support_check_remote(const struct store *store, const struct remote_file *files, size_t n_files,
                         struct error *error);
