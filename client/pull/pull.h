/*
 * Pulls one model: decides which files it needs, and in what order to download them.
 *
 * An unsupported model is rejected before its weights are downloaded. The revision's ref points at
 * the snapshot only once the snapshot is complete.
 */
#pragma once

#include "client/pull/progress.h"
#include "common/catalog/hub.h"

/* A zeroed struct is empty. */
struct pull_result {
    char *folder; /* canonical */
    char *file;   /* of a GGUF model: its first shard, in or below the folder; or else NULL */
    char commit[HUB_SHA1_DIGITS + 1];
    uint64_t downloaded_bytes;
    bool offline; /* The hub was not asked, so the copy may be out of date. */
};

struct pull_options {
    bool force;  /* Take even a model that cannot run. */
    bool system; /* The cache is the system service's (system.h). */
};

void pull_result_free(struct pull_result *result);

/* Without a tag, prefers safetensors weights to the default GGUF file. `out` must be empty. */
int pull_model(const struct hub_name *name, const struct pull_options *options,
               struct progress *progress, struct pull_result *out, struct error *error);
