/* Reloading the settings on SIGHUP. They are read on a worker, and a bad file changes nothing. */
#pragma once

#include "daemon/core/daemon.h"

/* The owner sets the first four members, and zeroes the rest. */
struct reload {
    struct daemon *daemon;
    int argc;
    char **argv;
    void (*on_applied)(struct daemon *daemon);

    bool is_running;
    bool must_repeat; /* Another reload was asked for while this one ran. */
    struct task task;
    struct options *fresh; /* the worker's result; or NULL, with `error` set */
    struct error error;
    struct options *applied; /* what daemon->settings points to, once a reload has succeeded */
};

void reload_start(struct reload *reload);
void reload_free(struct reload *reload);
