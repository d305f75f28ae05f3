/* A model as the daemon serves it, and a request's wait for one. models.c owns both lists. */
#pragma once

#include <stdatomic.h>

#include "daemon/models/published.h"
#include "libkv/engine/engine.h"
#include "libkv/sched/residency.h"

/* Beyond this many, models that no request uses are forgotten, the least recently used first. */
enum { MODELS_KEPT_MAX = ENGINE_RUNNERS_MAX - 1 };

/* How much of a model a request needs. Each of the last two includes those before it. */
enum model_need {
    NEED_NOTHING,
    NEED_STARTUP,   /* no model of its own, but those of --model must have been loaded */
    NEED_TOKENIZER, /* the tokenizer, chat template and configuration */
    NEED_WEIGHTS,
};

/* Lives while an alias leads to it or a request uses it. While it has users, `model` and a
 * `runner` that has been set do not change, so their workers may read both. */
struct served_model {
    struct list link;
    char *name;      /* the first name that it was asked for by */
    char *load_name; /* the name that its weights were last asked for by */
    struct model *model;
    struct runner *runner; /* NULL while only the tokenizer is loaded */
    bool is_asleep;        /* The runner has given up its weights and pool, but keeps its jobs. */
    struct list published; /* see published.h */
    struct list blocked_waits; /* for `n_blocks` to reach 0 */
    struct list memory_waits;  /* for memory to load the weights into */
    int n_aliases, n_users, n_blocks;
    uint64_t n_closed_when_tried; /* Loading is not retried until another runner has closed. */
    struct residency residency;
    atomic_bool ignores_file_changes; /* true for a model of --model while it is resident */
};

static inline bool served_is_resident(const struct served_model *served)
{
    return served->runner && !served->is_asleep;
}

struct model_wait {
    struct list link; /* Removing the link gives up the wait. */
    enum model_need need;
    bool never_loads;                   /* Fail with -EBUSY rather than start a load. */
    bool ignores_blocks;                /* see models_block */
    struct served_model *starved_model; /* the model whose `memory_waits` it is in, or NULL */
    void (*ready)(struct model_wait *wait, struct served_model *served, int result,
                  const struct error *error);
};
