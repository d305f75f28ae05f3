/*
 * A model made ready to run: its weights on a back end, its cache and its scheduler.
 *
 * Any thread may open one. It then belongs to the engine thread, except for `model`, `info` and
 * `root`, which never change, and the atomic members.
 *
 * A runner can sleep, so that another model can have its memory. Asleep, it has no back end and an
 * empty pool. Its sequences wait in its queue, as after any preemption.
 */
#pragma once

#include "libkv/cache/offloader.h"
#include "libkv/engine/history.h"
#include "libkv/engine/sizing.h"
#include "libkv/model/model.h"
#include "libkv/sched/step_budget.h"

/* What the runners of an engine share. */
struct runner_shared {
    struct cache_budget budget;
    struct list pins;
    atomic_uint_least64_t n_steps; /* that have ended */
    struct offloader *offloader;
    const char *memo_folder; /* for fingerprints */
};

struct runner {
    const struct model *model;
    struct runner_info info;

    struct page_key root;

    struct runner_shared *shared;
    struct model_weights weights;
    struct backend *backend;
    struct offload_pool pool;
    struct cache *cache;
    struct scheduler scheduler;
    struct history history;
    struct step_budget step_budget;
    int64_t target_ns;
    int64_t notified_ns;           /* when those who wait were last told their places */
    int64_t save_wait_start_ns;    /* since when its scheduler is stalled; or 0 */
    bool asleep;                   /* Its back end is closed once its pages have stopped moving. */
    bool dropped;                  /* It is closed once its pages have stopped moving. */
    struct sampled_token *sampled; /* [max_seqs] */

    /* After waking, until the sequences of its first step have their KV pages back. */
    atomic_bool is_restoring;
    atomic_int_least64_t restore_ns; /* how long that took */
    int64_t woken_ns;
    uint64_t first_step; /* since it woke; or 0 */
};

/* Borrows the model and the commons. -EAGAIN if it might fit with fewer other models. */
int runner_open(const struct model *model, const struct runner_config *config,
                struct runner_shared *shared, struct runner_limits limits, struct runner **out,
                struct error *error);
void runner_close(struct runner *runner);

/* The error for a model whose files changed while they were read. */
int runner_files_changed_error(const char *path, struct error *error);

/* Preempts its sequences, drops its pins, and starts to save the pages that are worth it. */
void runner_start_sleep(struct runner *runner);

/* Once no page is moving: empties the pool and closes the back end. */
void runner_finish_sleep(struct runner *runner);

/*
 * On any thread, while the runner is asleep: a back end with the same weights and sizes, for
 * runner_wake. -EAGAIN as for runner_open.
 */
int runner_reopen(struct runner *runner, const struct runner_config *config,
                  struct runner_limits limits, struct backend **out, struct error *error);
void runner_wake(struct runner *runner, struct backend *backend);

/* Call between steps, to keep `is_restoring` and `restore_ns` right. */
void runner_watch_restore(struct runner *runner);

/* Plans a batch of about `work`. */
void runner_plan(struct runner *runner, double work);

/* Runs that batch, and fills `choices`. */
int runner_step(struct runner *runner, struct error *error);
