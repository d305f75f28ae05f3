/* The daemon's event loop, and all that it owns. Only the loop's thread touches any of this. */
#pragma once

#include <event2/event.h>

#include "common/base/worker.h"
#include "daemon/config/compute.h"
#include "daemon/net/listener.h"
#include "daemon/reload.h"
#include "daemon/systemd.h"
#include "daemon/tenants/tenant.h"

/* A long text has its own thread, so that it holds up no short one. So has whatever looks up a
 * user's name, which may wait on a network. */
enum work_lane { LANE_SHORT_TEXT, LANE_LONG_TEXT, LANE_LOADING, LANE_STORE, LANE_NAMES, N_LANES };

enum watch {
    WATCH_TASKS,
    WATCH_ENGINE,
    WATCH_SIGINT,
    WATCH_SIGTERM,
    WATCH_SIGHUP,
    WATCH_IDLE,
    WATCH_PINS,
    WATCH_MODELS,
    WATCH_DRAIN,
    WATCH_STATUS,
    WATCH_DOG,
    N_WATCHES
};

struct server {
    const struct options *options;  /* as at the start; any thread may read them */
    const struct options *settings; /* as they are now, for those that a reload changes */
    struct options *reloaded;
    const struct compute *compute;
    char *state_dir, *pages_dir, *memos_dir;
    uint64_t disk_bytes;
    int64_t start_ns, review_ns;

    struct event_base *base;
    struct event *watches[N_WATCHES];
    struct listener listener;
    struct mailbox finished_tasks, engine_events;
    struct worker *workers[N_LANES];
    struct store_workers *store_workers;
    struct engine *engine;
    struct reload reload;
    struct service service;

    struct list connections, tenants;
    int n_strangers; /* connections that will be refused */
    struct models *models;
    struct requests *requests;
    struct expiry *expiry;

    bool draining, stopping; /* The second, once the loop has ended. */
    bool was_signalled;      /* to stop */
    int64_t deadline_ns;
    int exit_status;
    struct error stop_reason;
};

/* Serves until told to stop, and returns the exit status. */
int server_run(const struct options *options, const struct compute *compute, int argc, char **argv);

/* Takes no more work, and stops when that in flight has ended or the drain timeout has passed. */
void server_drain(struct server *server, const char *reason);

/* Waits only for changes that are being stored. Other requests get the reason as their error. */
void server_stop(struct server *server, int exit_status, const char *reason);

void server_set_timer(struct server *server, enum watch watch, int64_t ms);

/* Call when a connection has come or gone, to keep the idle timer right. */
void server_note_connections(struct server *server);

/* Has cache_review_pins called by then. */
void server_review_pins_in(struct server *server, int64_t ms);

static inline struct timeval server_timeval(int64_t ms)
{
    return (struct timeval){ms / 1000, ms % 1000 * 1000};
}
