/* The part of loading a model that touches the disk, and so never runs on the event loop. */
#pragma once

#include "daemon/core/daemon.h"
#include "daemon/models/served.h"

struct load {
    struct list link;
    struct task task;
    struct daemon *daemon;
    const struct list *loaded; /* of struct served_model; unchanged while the load runs */
    char *name;
    enum model_need need;
    bool at_start; /* of --model, so a failure stops the daemon */
    bool wakes;    /* `served` is an input, and its runner is asleep. */
    struct runner_limits limits;
    struct list waits;

    /* Results. */
    struct served_model *served; /* one from `loaded`, or a new one that is in no list */
    struct runner *runner;       /* if the weights were loaded */
    struct backend *backend;     /* if a runner was woken */
    int64_t weights_ns;          /* how long either took */
    bool is_stale;               /* The woken model's name now leads to other files. */
    int result;                  /* -EAGAIN if the weights do not fit beside the other models */
    struct error error;
};

/* The `run` of load->task. */
void load_run(struct task *task);

/* Whether `name` now leads to other files than `served` was loaded from. NULL is served->name. */
bool load_is_stale(const struct served_model *served, const char *name);
