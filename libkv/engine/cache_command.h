/* Errands, on the engine thread: each does its part in the pools, and then its part on the mover.
 */
#pragma once

#include "libkv/engine/engine.h"

struct cache_command_context {
    struct runner_shared *shared;
    struct runner *const *runners;
    int n_runners;
    struct list *events; /* for the answer, now or later */
};

void cache_command_start(const struct cache_command *command,
                         const struct cache_command_context *context);
