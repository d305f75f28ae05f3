/* Reading the settings again, off the event loop. A bad file leaves them as they are. */
#pragma once

#include "common/base/worker.h"
#include "daemon/config/options.h"

struct reload {
    int argc;
    char **argv;
    bool is_running, is_wanted; /* The second, once more after that. */
    struct task task;
    struct options *fresh;
    struct error error;
};

struct server;

void reload_start(struct server *server);
