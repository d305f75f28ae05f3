/* Every call from a lower layer to a higher one goes through a hook that this file installs. */
#include "daemon/server.h"

#include <errno.h>
#include <signal.h>
#include <sys/statvfs.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/units.h"
#include "daemon/core/log.h"
#include "daemon/core/timer.h"
#include "daemon/expiry/expiry.h"
#include "daemon/net/listener.h"
#include "daemon/ops/table.h"
#include "daemon/pin_sweep.h"
#include "daemon/reload.h"
#include "daemon/request/dispatch.h"
#include "daemon/request/table.h"
#include "daemon/systemd.h"
#include "libkv/session/store.h"

enum { DRAIN_POLL_MS = 10, N_WATCHES = 5 };

struct server {
    struct daemon daemon;
    struct listener listener;
    struct mailbox engine_events;
    struct event *watches[N_WATCHES]; /* mailboxes and signals */
    struct event *idle_timer, *drain_timer;
    struct reload reload;
    struct systemd systemd;
    struct pin_sweep pin_sweep;
    char *fingerprints_dir;
    bool was_signalled; /* to stop */
};

static struct server *server_of(struct daemon *daemon)
{
    return CONTAINER_OF(daemon, struct server, daemon);
}

/* Hooks */

static void on_drain(struct daemon *daemon, const char *reason)
{
    struct server *server = server_of(daemon);
    timer_set(server->drain_timer, 0);
    if (reason) {
        systemd_stopping(reason);
        listener_close(&server->listener);
    }
}

static void on_activity(struct daemon *daemon)
{
    systemd_note_activity(&server_of(daemon)->systemd);
}

static void on_pin_ttl(struct daemon *daemon, int64_t ms)
{
    pin_sweep_schedule(&server_of(daemon)->pin_sweep, ms);
}

static void restore_pins(struct daemon *daemon, const char *name, struct served_model *blocked)
{
    pin_sweep_run(&server_of(daemon)->pin_sweep, name, blocked);
}

static void update_idle_timer(struct daemon *daemon)
{
    struct event *timer = server_of(daemon)->idle_timer;
    if (daemon->settings->idle_exit_ms && list_empty(&daemon->connections))
        timer_set(timer, daemon->settings->idle_exit_ms);
    else
        event_del(timer);
}

static const struct daemon_hooks daemon_hooks = {
    .on_drain = on_drain,
    .on_activity = on_activity,
    .on_pin_ttl = on_pin_ttl,
};

static const struct models_hooks models_hooks = {
    .list_claims = dispatch_list_claims,
    .fail_requests = dispatch_model_failure,
    .restore_pins = restore_pins,
};

static const struct connection_hooks connection_hooks = {
    .on_frame = dispatch_frame,
    .on_frame_refused = dispatch_refused_frame,
    .on_congestion = dispatch_congestion,
    .on_dismiss = dispatch_dismissal,
    .on_closing = dispatch_disconnect,
    .on_closed = update_idle_timer,
};

/* Events */

static void on_accepted(void *context, int fd)
{
    connection_open(context, fd, &connection_hooks);
    update_idle_timer(context);
}

static void on_socket_lost(void *context)
{
    daemon_drain(context, "its socket has been removed or replaced");
}

static void on_idle(int fd, short what, void *context)
{
    daemon_drain(context, "it is idle");
}

/* Committed requests are waited for even after the deadline, so that no change is half stored. */
static void poll_drain(int fd, short what, void *context)
{
    struct server *server = context;
    struct daemon *daemon = &server->daemon;
    bool has_time = clock_ns() < daemon->deadline_ns, must_wait = false;
    list_for_each (struct request, request, requests_list(daemon->requests), in_all)
        must_wait |= request->committed || (has_time && request->connection);
    list_for_each (struct connection, connection, &daemon->connections, link)
        must_wait |= has_time && !connection_is_flushed(connection);
    if (must_wait)
        timer_set(server->drain_timer, DRAIN_POLL_MS);
    else
        event_base_loopbreak(daemon->base);
}

static void on_tasks(int fd, short what, void *context)
{
    struct server *server = context;
    struct list tasks;
    list_init(&tasks);
    mailbox_take(&server->daemon.finished_tasks, false, &tasks);
    list_for_each (struct task, task, &tasks, link)
        task->finish(task);
}

static void on_engine(int fd, short what, void *context)
{
    struct server *server = context;
    struct daemon *daemon = &server->daemon;
    struct list events;
    list_init(&events);
    mailbox_take(&server->engine_events, false, &events);
    list_for_each (struct engine_event, event, &events, link) {
        if (event->kind == EVENT_BROKEN)
            daemon_stop(daemon, EXIT_FAILURE, event->failure.message);
        else if (event->kind == EVENT_CLOSED)
            models_note_closed(daemon->models);
        else
            dispatch_engine_event(daemon, event);
        engine_event_free(event);
    }
}

static void on_signal(int number, short what, void *context)
{
    struct server *server = context;
    struct daemon *daemon = &server->daemon;
    server->was_signalled |= number != SIGHUP;
    if (number == SIGHUP)
        reload_start(&server->reload);
    else if (number == SIGTERM && !daemon->draining)
        daemon_drain(daemon, "it got SIGTERM");
    else
        daemon_stop(daemon, EXIT_SUCCESS, number == SIGINT ? "it got SIGINT" : "it got SIGTERM");
}

/* Starting and stopping */

static int start_event_loop(struct server *server, struct error *error)
{
    struct daemon *daemon = &server->daemon;
    const struct {
        int fd_or_signal;
        short what;
        event_callback_fn callback;
    } watches[N_WATCHES] = {
        {daemon->finished_tasks.fd, EV_READ, on_tasks},
        {server->engine_events.fd, EV_READ, on_engine},
        {SIGINT, EV_SIGNAL, on_signal},
        {SIGTERM, EV_SIGNAL, on_signal},
        {SIGHUP, EV_SIGNAL, on_signal},
    };
    if (!(daemon->base = event_base_new()))
        return error_errno(error, "cannot make the event loop");
    for (int i = 0; i < N_WATCHES; i++) {
        server->watches[i] =
            event_new(daemon->base, watches[i].fd_or_signal, (short)(watches[i].what | EV_PERSIST),
                      watches[i].callback, server);
        if (!server->watches[i] || event_add(server->watches[i], NULL) < 0)
            return error_errno(error, "cannot add to the event loop");
    }
    server->idle_timer = timer_new(daemon->base, on_idle, daemon);
    server->drain_timer = timer_new(daemon->base, poll_drain, server);
    pin_sweep_init(&server->pin_sweep, daemon);
    return 0;
}

static int make_state_dir(struct daemon *daemon, struct error *error)
{
    daemon->state_dir = options_state_dir(daemon->options);
    int r = file_make_folders(daemon->state_dir, 0700, error);
    if (r >= 0 && access(daemon->state_dir, W_OK | X_OK) < 0)
        r = error_errno(error, "cannot write to %s", daemon->state_dir);
    return r < 0 ? error_wrap(error, r, "--state-dir") : 0;
}

/* Reports a mistake in --chat-template at the start. chat_template_load wants a model's folder, and
 * the state folder serves as an empty one. */
static int check_template(const struct daemon *daemon, struct error *error)
{
    CLEANUP(chat_template_freep) struct chat_template *chat = NULL;
    const char *path = daemon->options->chat_template;
    return path ? chat_template_load(daemon->state_dir, path, &chat, error) : 0;
}

/* Refuses a store from a newer release before anything in the state folder is changed. */
static int start_tenants(struct daemon *daemon, struct error *error)
{
    struct statvfs disk = {0};
    statvfs(daemon->state_dir, &disk);
    int r = units_parse_size(daemon->options->kv_disk, (uint64_t)disk.f_blocks * disk.f_frsize,
                             &daemon->disk_bytes, error);
    tenants_start(daemon);
    list_for_each (struct tenant, tenant, &daemon->tenants, link)
        r = r < 0 ? r : store_check_version(tenant->store, error);
    return r;
}

static int start_listening(struct server *server, struct error *error)
{
    struct daemon *daemon = &server->daemon;
    int r = listener_open(&server->listener, daemon->base, daemon->options->socket,
                          daemon->options->shared ? 0666 : 0600, error);
    daemon->socket_path = server->listener.path;
    return r;
}

static int start_engine(struct server *server, struct error *error)
{
    struct daemon *daemon = &server->daemon;
    daemon->pages_dir = xasprintf("%s/pages", daemon->state_dir);
    server->fingerprints_dir = xasprintf("%s/fingerprints", daemon->state_dir);
    struct engine_config config = {
        .kv_bytes = daemon->compute->runner.kv_bytes,
        .tiers = {.folder = daemon->pages_dir,
                  .budgets = {0, daemon->compute->runner.ram_bytes, daemon->disk_bytes},
                  .warn = log_error_message},
        .memo_folder = server->fingerprints_dir,
    };
    return expiry_open(daemon, &config.tiers, error)
               ?: engine_start(&config, &server->engine_events, &daemon->engine, error);
}

static int start_workers(struct daemon *daemon, struct error *error)
{
    static const char *const names[N_WORKERS] = {"short text", "long text", "loading", "store",
                                                 "names"};
    for (int i = 0; i < N_WORKERS; i++) {
        int r = worker_start(names[i], &daemon->finished_tasks, &daemon->workers[i], error);
        if (r < 0)
            return r;
    }
    daemon->store_workers = store_workers_new(daemon);
    return 0;
}

static int start(struct server *server, struct error *error)
{
    struct daemon *daemon = &server->daemon;
    int r;
    if ((r = mailbox_init(&daemon->finished_tasks, error)) < 0 ||
        (r = mailbox_init(&server->engine_events, error)) < 0 ||
        (r = make_state_dir(daemon, error)) < 0 || (r = check_template(daemon, error)) < 0 ||
        (r = start_tenants(daemon, error)) < 0 || (r = start_event_loop(server, error)) < 0 ||
        (r = start_listening(server, error)) < 0 ||
        (r = compute_check(daemon->options, daemon->compute, error)) < 0 ||
        (r = start_engine(server, error)) < 0 || (r = start_workers(daemon, error)) < 0)
        return r;

    expiry_start(daemon);
    daemon->models = models_start(daemon, &models_hooks);
    update_idle_timer(daemon);
    log_line("listening on %s%s, with up to %s of KV cache", daemon->socket_path,
             server->listener.n_sockets > 1 ? " and others" : "",
             units_size(daemon->compute->runner.kv_bytes).text);
    systemd_start(&server->systemd, daemon);
    if (daemon->options->ready_fd >= 0) {
        file_write_all(daemon->options->ready_fd, "\n", 1);
        close(daemon->options->ready_fd);
    }
    return 0;
}

/* A daemon that exits when idle leaves an expirer behind, unless systemd will start one, or a
 * signal has asked that no process be left. */
static bool may_leave_expirer(const struct server *server)
{
    return server->daemon.settings->idle_exit_ms && !server->systemd.is_managed &&
           !server->was_signalled;
}

/* Stops each part before the parts that it depends on. Any of them may never have started. */
static void stop(struct server *server)
{
    struct daemon *daemon = &server->daemon;
    daemon->draining = daemon->stopping = true;
    listener_close(&server->listener);
    list_for_each (struct connection, connection, &daemon->connections, link)
        connection_dismiss(connection, -EIO, daemon->stop_reason.message);

    for (int i = 0; i < N_WORKERS; i++)
        worker_stop(daemon->workers[i]);
    store_workers_stop(daemon->store_workers);
    on_tasks(-1, 0, server);
    store_workers_free(TAKE(daemon->store_workers));
    engine_stop(TAKE(daemon->engine));
    on_engine(-1, 0, server);
    request_end_all(daemon);
    requests_free(daemon->requests);
    models_free(daemon->models);
    expiry_close(daemon, may_leave_expirer(server));

    systemd_free(&server->systemd);
    pin_sweep_free(&server->pin_sweep);
    timer_free(server->idle_timer);
    timer_free(server->drain_timer);
    for (int i = 0; i < N_WATCHES && server->watches[i]; i++)
        event_free(server->watches[i]);
    if (daemon->base)
        event_base_free(daemon->base);
    mailbox_destroy(&daemon->finished_tasks);
    mailbox_destroy(&server->engine_events);
    tenants_free(daemon);
    reload_free(&server->reload);
    free(server->listener.path);
    free(server->fingerprints_dir);
    free(daemon->state_dir);
    free(daemon->pages_dir);
}

int server_run(const struct options *options, const struct compute *compute, int argc, char **argv)
{
    struct server server = {
        .daemon =
            {
                .hooks = &daemon_hooks,
                .options = options,
                .compute = compute,
                .operations = operations,
                .start_ns = clock_ns(),
                .settings = options,
                .finished_tasks = MAILBOX_CLOSED(server.daemon.finished_tasks),
                .requests = requests_new(compute->runner.max_seqs + options->max_queue),
            },
        .listener = {.accepted = on_accepted, .lost = on_socket_lost, .context = &server.daemon},
        .engine_events = MAILBOX_CLOSED(server.engine_events),
        .reload = {&server.daemon, argc, argv, .on_applied = update_idle_timer},
    };
    list_init(&server.daemon.connections);
    list_init(&server.daemon.tenants);

    struct error error;
    if (start(&server, &error) < 0) {
        log_error("%s", error.message);
        server.daemon.exit_status = EXIT_FAILURE;
    } else {
        event_base_dispatch(server.daemon.base);
    }
    stop(&server);
    return server.daemon.exit_status;
}
