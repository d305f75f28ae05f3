/*
 * Whether the daemon can run a model. The daemon's own loaders decide, so no list of what is
 * supported is kept here.
 *
 * Before a download, the loaders read a stand-in for the model in a temporary folder. Each missing
 * weight file is a sparse file of its true size, which holds only the header.
 */
#pragma once

#include "client/pull/store.h"

#define VERDICT_CURE " (--force pulls it anyway)"

/* Both give -ENOTSUP for a model that cannot run. `path` is a whole model: a folder or a GGUF file.
 */
int verdict_on_path(const char *path, struct error *error);

/* `files` are a model's GGUF shards, or its safetensors files once the snapshot has the small
 * files. */
int verdict_before_download(const struct store *store, const struct remote_file *files,
                            size_t n_files, struct error *error);
