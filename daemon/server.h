/* The daemon's event loop, and all that it owns. Only the loop's thread touches any of this. */
#pragma once

#include <event2/event.h>

#include "base/worker.h"
#include "daemon/compute.h"
#include "daemon/listener.h"

/* A long text has its own thread, so that it holds up no short one. */
enum lane { LANE_SHORT_TEXT, LANE_LONG_TEXT, LANE_LOADING, LANE_STORE, N_LANES };

enum {
    WATCH_ACCEPT,
    WATCH_TASKS,
    WATCH_ENGINE,
    WATCH_SIGINT,
    WATCH_SIGTERM,
    WATCH_IDLE,
    WATCH_RETRY,
    WATCH_PINS,
    N_WATCHES
};

struct server {
    const struct options *options;
    const struct compute *compute;
    char *state_dir, *pages_dir, *memos_dir;
    int64_t start_ns;

    struct event_base *base;
    struct event *watches[N_WATCHES];
    struct listener listener;
    struct mailbox finished_tasks, engine_events;
    struct worker *workers[N_LANES];
    struct engine *engine;
    struct store *store; /* only on its lane */

    struct list connections, tickets;
    struct models *models;
    struct requests *requests;

    bool stopping;
    int exit_status;
    struct error stop_reason;
};

/* Serves until told to stop, and returns the exit status. */
int server_run(const struct options *options, const struct compute *compute, int argc, char **argv);

/* Logs the reason and leaves the loop. Requests in flight get it as their error. */
void server_stop(struct server *server, int exit_status, const char *reason);

/* Call when a connection has come or gone, to keep the idle timer right. */
void server_note_connections(struct server *server);

/* Sets the timer for cache_review_pins. */
void server_review_pins_in(struct server *server, int64_t ms);

static inline struct timeval server_timeval(int64_t ms)
{
    return (struct timeval){ms / 1000, ms % 1000 * 1000};
}
