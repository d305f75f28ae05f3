/* What the engine thread last said of itself, for other threads to read. */
#pragma once

#include "libkv/engine/engine.h"

struct board {
    pthread_mutex_t lock;
    struct engine_status totals;
    uint64_t n_cache_commands; /* that have done their part in the pools */
    struct notice {
        const struct runner *runner;
        const struct account *account; /* NULL for the runner as a whole */
        struct runner_status status;
    } * notices;
    size_t n_notices, capacity;
};

void board_init(struct board *board);
void board_destroy(struct board *board);

void board_post(struct board *board, struct runner *const *runners, int n_runners,
                const struct engine_status *totals, uint64_t n_cache_commands);

struct engine_status board_totals(struct board *board, uint64_t *n_cache_commands);
struct runner_status board_find(struct board *board, const struct runner *runner,
                                const struct account *account);
