/*
 * Runs cache commands. Each starts on the engine thread, where it changes the pools, and then goes
 * to the offloader, where it changes the lower tiers.
 */
#pragma once

#include "libkv/engine/engine.h"

/* The parts of the engine that a command uses. */
struct cache_command_context {
    struct runner_shared *shared;
    struct runner *const *runners;
    int n_runners;
    struct list *events; /* receives the answer, and so must outlive the command */
};

void cache_command_start(const struct cache_command *command,
                         const struct cache_command_context *context);
