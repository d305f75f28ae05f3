/*
 * A model made ready to run: its weights on a back end, its cache and its scheduler.
 *
 * Any thread may open one. It then belongs to the engine thread, except for `model` and `info`,
 * which never change.
 */
#pragma once

#include "kernels/backend.h"
#include "model/model.h"
#include "sched/pace.h"

/* The same for every model of an engine. */
struct runner_config {
    const struct backend_class *backend;
    const char *isa;
    bool quantise;
    enum kv_type kv_type;
    int device;
    backend_report *profile;
    int n_threads, max_seqs, max_tokens;
    int context; /* 0: the model's own */
    uint64_t kv_bytes;
    bool fit_kv; /* Use less than that, if the weights leave less. */
};

struct runner_info {
    int context, n_pages;
    size_t weight_bytes, page_bytes;
};

struct runner {
    const struct model *model;
    struct runner_info info;

    struct network network;
    struct backend *backend;
    struct cache *cache;
    struct scheduler scheduler;
    struct pace pace;
    int64_t busy_ns;
    struct page_key root;
    struct choice *choices; /* [max_seqs] */
};

/* Borrows the model and the budget. Weights over `weight_limit` bytes of the host's memory, or over
 * what a card has free, are refused. */
int runner_open(const struct model *model, const struct runner_config *config,
                struct cache_budget *budget, uint64_t weight_limit, struct runner **out,
                struct error *error);
void runner_close(struct runner *runner);

/* Runs the batch that the scheduler has planned, if any, and fills `choices`. */
int runner_step(struct runner *runner, struct error *error);
