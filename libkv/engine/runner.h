/*
 * A runner is a model that is ready to run: its weights on a back end, its page pool and its
 * scheduler.
 *
 * Any thread may open a runner. It then belongs to the engine thread, except for the atomic fields
 * and for `model`, `info` and `root`, which never change.
 *
 * A runner can sleep, so that another model can have its memory. While asleep it has no back end
 * and an empty pool, and its sequences wait in its queue as they would after any preemption.
 */
#pragma once

#include "libkv/cache/offloader.h"
#include "libkv/engine/history.h"
#include "libkv/engine/sizing.h"
#include "libkv/model/model.h"
#include "libkv/sched/step_budget.h"

/* State that all runners of an engine share. */
struct runner_shared {
    struct cache_budget budget;
    struct list pins;
    atomic_uint_least64_t n_steps; /* steps completed, by all runners */
    struct offloader *offloader;
    const char *memo_folder; /* where fingerprints of weights are cached */
};

struct runner {
    const struct model *model;
    struct runner_info info;
    struct page_key root; /* of the hash chains of its page keys; see key.h */

    struct runner_shared *shared;
    struct model_weights weights;
    struct backend *backend;
    struct offload_pool pool;
    struct cache *cache;
    struct scheduler scheduler;
    struct history history;
    struct step_budget step_budget;
    int64_t target_ns;             /* See struct runner_config. */
    int64_t submitted_ns;          /* when the latest step started */
    int64_t notified_ns;           /* when waiting jobs were last sent their positions */
    int64_t save_wait_start_ns;    /* when admission began to wait for saves; or 0 */
    int64_t unsaved_ns;            /* when a job last left a held snapshot unsaved; or 0 */
    bool asleep;                   /* The back end is closed once the offloader is done with it. */
    bool dropped;                  /* The runner is closed once the offloader is done with it. */
    struct sampled_token *sampled; /* [max_seqs] */

    /* Restoring lasts from waking until the sequences of the first step have their KV back. */
    atomic_bool is_restoring;
    atomic_int_least64_t restore_ns; /* how long restoring took */
    int64_t woken_ns;
    uint64_t first_step; /* the first step after waking; or 0 */
};

/* Borrows `model` and `shared`. Returns -EAGAIN if the model might fit with fewer other models. */
int runner_open(const struct model *model, const struct runner_config *config,
                struct runner_shared *shared, struct runner_limits limits, struct runner **out,
                struct error *error);
void runner_close(struct runner *runner);

/* The error for a model whose files changed while they were read. */
int runner_files_changed_error(const char *path, struct error *error);

/* Preempts the runner's sequences, removes its pins, and saves its held and swapped-out pages. */
void runner_start_sleep(struct runner *runner);

/* Call once the pool has no offloader ops pending. Empties the pool and closes the back end. */
void runner_finish_sleep(struct runner *runner);

/*
 * Opens a back end with the same weights and sizes, for runner_wake. Any thread may call this while
 * the runner is asleep. Returns -EAGAIN as runner_open does.
 */
int runner_reopen(struct runner *runner, const struct runner_config *config,
                  struct runner_limits limits, struct backend **out, struct error *error);
void runner_wake(struct runner *runner, struct backend *backend);

/* Call between steps, to update `is_restoring` and `restore_ns`. */
void runner_watch_restore(struct runner *runner);

/* Updates the scheduler's costs, and plans a batch with the budget `work`. */
void runner_plan(struct runner *runner, double work);

/* Starts the planned batch's forward pass. Its masks may be made until runner_collect. */
void runner_submit(struct runner *runner);

/* Finishes the step, and fills `sampled`. */
int runner_collect(struct runner *runner, struct error *error);
