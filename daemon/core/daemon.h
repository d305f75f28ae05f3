/*
 * The state that every layer of the daemon shares: settings, the event loop, the worker threads,
 * the engine and the progress of a shutdown. server.c creates and destroys it.
 *
 * The daemon's folders are layers, and each includes only those before it:
 *
 *     config  core  tenants  models  net  request  sessions, expiry  ops  (the top folder)
 *
 * A layer reaches a higher one only through a table of hooks that server.c fills in. The higher
 * layers' state hangs from struct daemon behind types that are incomplete here.
 *
 * Only the event loop's thread may use a struct daemon, except for the members marked constant.
 */
#pragma once

#include <event2/event.h>

#include "common/base/worker.h"
#include "daemon/core/compute.h"

/* Slow kinds of work have their own threads, so that they delay no quick work. */
enum worker_id {
    WORKER_SHORT_TEXT, /* templates and tokenizing */
    WORKER_LONG_TEXT,  /* the same, for large inputs */
    WORKER_LOADING,    /* loading models */
    WORKER_STORE,      /* tenants' stores; see tenants/store_workers.h */
    WORKER_NAMES,      /* looking up users and groups, which may wait on a network */
    N_WORKERS
};

struct daemon;

struct daemon_hooks {
    /* `deadline_ns` has been set or moved. `reason` is NULL except on the first call. */
    void (*on_drain)(struct daemon *daemon, const char *reason);
    /* A request has arrived, or a model has been loaded or unloaded. */
    void (*on_activity)(struct daemon *daemon);
    /* A pin that expires in `ms` has been stored. */
    void (*on_pin_ttl)(struct daemon *daemon, int64_t ms);
};

struct daemon {
    /* Constant once the daemon has started. */
    const struct daemon_hooks *hooks;
    const struct options *options; /* as read at the start */
    const struct compute *compute;
    const struct operation *const *operations; /* the protocol's, ending with NULL */
    const char *socket_path;
    char *state_dir, *pages_dir;
    uint64_t disk_bytes; /* --kv-disk */
    int64_t start_ns;
    struct engine *engine;

    const struct options *settings; /* as of the last reload */
    struct event_base *base;
    struct mailbox finished_tasks;
    struct worker *workers[N_WORKERS];

    /* The higher layers. */
    struct list tenants, connections;
    int n_rejected_connections; /* those whose hello will be refused */
    struct store_workers *store_workers;
    struct models *models;
    struct requests *requests;
    struct expiry *expiry;

    bool draining;       /* No new work is accepted. */
    bool stopping;       /* The event loop has ended, so no request takes another step. */
    int64_t deadline_ns; /* when draining gives up on the requests in flight */
    int exit_status;
    struct error stop_reason;
};

/* Accepts no more work, and stops when the work in flight has ended or --drain-timeout passes. */
void daemon_drain(struct daemon *daemon, const char *reason);

/* Waits only for changes that are being stored. Other requests get `reason` as their error. */
void daemon_stop(struct daemon *daemon, int exit_status, const char *reason);

static inline void daemon_note_activity(struct daemon *daemon)
{
    daemon->hooks->on_activity(daemon);
}
