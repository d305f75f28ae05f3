/* A look at a GGUF file while it downloads: its header tells, gigabytes early, whether it runs. */
#pragma once

#include "client/pull/progress.h"

/* Warns of what the engine would refuse. Returns false if `path` does not hold a header yet. */
bool preview_gguf(const char *path, const char *name, struct progress *progress);
