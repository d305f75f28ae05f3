/* Loading one model, on the loading thread. */
#pragma once

#include "daemon/models.h"

struct load {
    struct list link;
    struct task task;
    struct server *server;
    const struct list *loaded; /* the models there are, which do not change while it runs */
    char *name;
    enum model_need need;
    bool configured, at_start;
    struct runner_limits limits;
    int64_t blocked_ns; /* since when it has lacked room; or 0 */
    struct list waits;

    /* The loading thread's results. */
    struct served_model *served; /* in the list already, or else new */
    struct runner *runner;       /* new */
    int result;
    struct error error;
};

void load_run(struct task *task);
