/* Loading one model, on the loading thread. */
#pragma once

#include "daemon/models/models.h"

struct load {
    struct list link;
    struct task task;
    struct server *server;
    const struct list *loaded; /* the models there are, which do not change while it runs */
    char *name;
    enum model_need need;
    bool at_start;
    bool wakes; /* `served` is given, and its runner is asleep. */
    struct runner_limits limits;
    struct list waits;

    /* The loading thread's results. */
    struct served_model *served; /* in the list already, or else new */
    struct runner *runner;       /* new */
    struct backend *backend;     /* for a runner that wakes */
    int64_t weights_ns;          /* how long either took */
    bool is_stale;               /* The name of a model that wakes now leads to other files. */
    int result;
    struct error error;
};

void load_run(struct task *task);
