/*
 * A model made ready to run: its weights on a back end, its cache and its scheduler.
 *
 * Any thread may open one. It then belongs to the engine thread, except for `model`, `info` and
 * `root`, which never change.
 */
#pragma once

#include "engine/history.h"
#include "engine/mover.h"
#include "model/model.h"
#include "sched/pace.h"

/* The same for every model of an engine. */
struct runner_config {
    const struct backend_class *backend;
    const char *isa;
    enum weights weights;
    enum kv_type kv_type;
    int device;
    backend_report *profile;
    int n_threads, max_seqs, max_tokens;
    bool speculates;
    int context; /* 0: the model's own */
    uint64_t kv_bytes;
    bool fit_kv;        /* Use less than that, if the weights leave less. */
    uint64_t pin_bytes; /* of kv_bytes, for hard pins */
    bool shared;        /* among tenants */
    int64_t target_ns;  /* for the first token, under tail-optimised eviction; 0 for LRU */
};

/* What the runners of an engine share. */
struct runner_commons {
    struct cache_budget budget;
    struct list pins;
    atomic_uint_least64_t n_steps; /* that have ended */
    struct mover *mover;
    const char *memo_folder; /* for fingerprints */
};

struct runner_info {
    int context, n_pages;
    size_t weight_bytes, page_bytes;
    size_t pin_bytes; /* the most that all pins may take, for one of this model to be accepted */
    size_t scratch_bytes; /* on a card */
};

struct runner {
    const struct model *model;
    struct runner_info info;

    struct page_key root;

    struct runner_commons *commons;
    struct network network;
    struct backend *backend;
    struct port port;
    struct cache *cache;
    struct scheduler scheduler;
    struct history history;
    struct pace pace;
    int64_t target_ns;
    int64_t told_ns;        /* when those who wait were last told their places */
    int64_t stalled_ns;     /* since when its scheduler is stalled; or 0 */
    bool dropped;           /* It is closed once its pages have stopped moving. */
    struct choice *choices; /* [max_seqs] */
};

/* Of the host's, for the weights and pages of all models. */
uint64_t runner_host_memory(void);

/* What there is for weights and pages: on the card or, if that is zeroed, `host_bytes`. */
uint64_t runner_room(const struct backend_device *card, struct backend_needs needs,
                     uint64_t host_bytes);

struct backend_config runner_backend_config(const struct runner_config *config, int model_context);

/* The memory that there is for a model's weights. */
struct runner_limits {
    uint64_t host_bytes;  /* for all models */
    uint64_t taken_bytes; /* by the weights of those that are loaded, on a card or not */
    int n_to_come;        /* models that should find room on a card beside this one */
};

/* Borrows the model and the commons. -EAGAIN if it might fit with fewer other models. */
int runner_open(const struct model *model, const struct runner_config *config,
                struct runner_commons *commons, struct runner_limits limits, struct runner **out,
                struct error *error);
void runner_close(struct runner *runner);

/* Plans a batch of about `work`. */
void runner_plan(struct runner *runner, double work);

/* Runs that batch, and fills `choices`. */
int runner_step(struct runner *runner, struct error *error);
