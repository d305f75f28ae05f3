/*
 * A copy of the engine's statistics. The engine thread updates it between steps, and any thread may
 * read it, so a status request never waits for a step.
 */
#pragma once

#include "libkv/engine/engine.h"

struct stats_snapshot {
    pthread_mutex_t lock;
    struct engine_status totals;
    uint64_t n_cache_commands; /* commands whose effect on the pools the snapshot includes */
    struct stats_row {
        const struct runner *runner;
        const struct account *account; /* NULL for the runner as a whole */
        struct runner_status status;
    } * rows;
    size_t n_rows, capacity;
};

void stats_snapshot_init(struct stats_snapshot *snapshot);
void stats_snapshot_destroy(struct stats_snapshot *snapshot);

void stats_snapshot_update(struct stats_snapshot *snapshot, struct runner *const *runners,
                           int n_runners, const struct engine_status *totals,
                           uint64_t n_cache_commands);

struct engine_status stats_snapshot_totals(struct stats_snapshot *snapshot,
                                           uint64_t *n_cache_commands);
struct runner_status stats_snapshot_runner(struct stats_snapshot *snapshot,
                                           const struct runner *runner,
                                           const struct account *account);
