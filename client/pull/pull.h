/*
 * A whole pull: which files make a model, and in what order they come.
 *
 * A repository that cannot be served is refused before its weights move, and the revision points at
 * the snapshot only once that is whole.
 */
#pragma once

#include "base/hub.h"
#include "client/pull/progress.h"

struct pull_result {
    char *folder; /* canonical; the caller frees */
    char commit[HUB_SHA1_DIGITS + 1];
    uint64_t downloaded_bytes;
    bool offline; /* The hub gave no answer, or was not asked, so the copy may be out of date. */
};

int pull_model(const struct hub_name *name, struct progress *progress, struct pull_result *out,
               struct error *error);
