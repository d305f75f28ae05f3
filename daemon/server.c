#include "daemon/server.h"

#include <errno.h>
#include <signal.h>
#include <sys/statvfs.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/units.h"
#include "daemon/core/log.h"
#include "daemon/expiry/expiry.h"
#include "daemon/models/models.h"
#include "daemon/net/connection.h"
#include "daemon/ops/classes.h"
#include "daemon/request/relay.h"
#include "libkv/session/store.h"

enum { DRAIN_POLL_MS = 10 };

/* Pins end by the calendar, which goes on while the machine sleeps and timers do not. */
enum { REVIEW_MS_MAX = 60 * 1000 };

void server_set_timer(struct server *server, enum watch watch, int64_t ms)
{
    struct timeval delay = server_timeval(MAX(ms, 0));
    event_add(server->watches[watch], &delay);
}

static void start_draining(struct server *server, const char *reason, int64_t timeout_ms)
{
    int64_t deadline_ns = clock_ns() + timeout_ms * NS_PER_MS;
    server->deadline_ns = server->draining ? MIN(server->deadline_ns, deadline_ns) : deadline_ns;
    server_set_timer(server, WATCH_DRAIN, 0);
    if (server->draining)
        return;
    server->draining = true;
    error_format(&server->stop_reason, "kvserved is stopping: %s", reason);
    service_stopping(reason);
    listener_close(&server->listener);
}

void server_drain(struct server *server, const char *reason)
{
    log_line("stopping: %s", reason);
    start_draining(server, reason, server->settings->drain_timeout_ms);
}

void server_stop(struct server *server, int exit_status, const char *reason)
{
    (exit_status ? log_error : log_line)("stopping: %s", reason);
    server->exit_status = server->exit_status ?: exit_status;
    start_draining(server, reason, 0);
}

static void on_drain(int fd, short what, void *context)
{
    struct server *server = context;
    bool has_time = clock_ns() < server->deadline_ns, waits = false;
    list_for_each (struct request, request, requests_list(server->requests), in_all)
        waits |= request->committed || (has_time && request->connection);
    list_for_each (struct connection, connection, &server->connections, link)
        waits |= has_time && !connection_is_flushed(connection);
    if (waits)
        server_set_timer(server, WATCH_DRAIN, DRAIN_POLL_MS);
    else
        event_base_loopbreak(server->base);
}

void server_note_connections(struct server *server)
{
    if (server->settings->idle_exit_ms && list_empty(&server->connections))
        server_set_timer(server, WATCH_IDLE, server->settings->idle_exit_ms);
    else
        event_del(server->watches[WATCH_IDLE]);
}

void server_review_pins_in(struct server *server, int64_t ms)
{
    ms = MIN(MAX(ms, 1), REVIEW_MS_MAX);
    if (clock_ns() + ms * NS_PER_MS < server->review_ns) {
        server->review_ns = clock_ns() + ms * NS_PER_MS;
        server_set_timer(server, WATCH_PINS, ms);
    }
}

static void on_pins(int fd, short what, void *context)
{
    struct server *server = context;
    server->review_ns = INT64_MAX;
    cache_review_pins(server, NULL, NULL);
}

static void on_models(int fd, short what, void *context)
{
    models_review(((struct server *)context)->models, false);
}

static void on_status(int fd, short what, void *context)
{
    service_send_status(context);
}

static void on_dog(int fd, short what, void *context)
{
    service_feed_watchdog(context);
}

static void on_accepted(void *context, int fd)
{
    connection_open(context, fd);
}

static void on_socket_lost(void *context)
{
    server_drain(context, "its socket has been removed or replaced");
}

static void on_tasks(int fd, short what, void *context)
{
    struct server *server = context;
    struct list tasks;
    list_init(&tasks);
    mailbox_take(&server->finished_tasks, false, &tasks);
    list_for_each (struct task, task, &tasks, link)
        task->finish(task);
}

static void on_engine(int fd, short what, void *context)
{
    struct server *server = context;
    struct list events;
    list_init(&events);
    mailbox_take(&server->engine_events, false, &events);
    list_for_each (struct engine_event, event, &events, link) {
        if (event->kind == EVENT_BROKEN)
            server_stop(server, EXIT_FAILURE, event->failure.message);
        else if (event->kind == EVENT_CLOSED)
            models_review(server->models, true);
        else
            relay_event(request_by_serial(server, event->id), event);
        engine_event_free(event);
    }
}

static void on_signal(int number, short what, void *context)
{
    struct server *server = context;
    server->was_signalled |= number != SIGHUP;
    if (number == SIGHUP)
        reload_start(server);
    else if (number == SIGTERM && !server->draining)
        server_drain(server, "it got SIGTERM");
    else
        server_stop(server, EXIT_SUCCESS, number == SIGINT ? "it got SIGINT" : "it got SIGTERM");
}

static void on_idle(int fd, short what, void *context)
{
    server_drain(context, "it is idle");
}

static int add_watches(struct server *server, struct error *error)
{
    const struct {
        int fd;
        short what; /* 0 for a timer, which starts later */
        event_callback_fn callback;
    } watches[N_WATCHES] = {
        [WATCH_TASKS] = {server->finished_tasks.fd, EV_READ | EV_PERSIST, on_tasks},
        [WATCH_ENGINE] = {server->engine_events.fd, EV_READ | EV_PERSIST, on_engine},
        [WATCH_SIGINT] = {SIGINT, EV_SIGNAL | EV_PERSIST, on_signal},
        [WATCH_SIGTERM] = {SIGTERM, EV_SIGNAL | EV_PERSIST, on_signal},
        [WATCH_SIGHUP] = {SIGHUP, EV_SIGNAL | EV_PERSIST, on_signal},
        [WATCH_IDLE] = {-1, 0, on_idle},
        [WATCH_MODELS] = {-1, 0, on_models},
        [WATCH_DRAIN] = {-1, 0, on_drain},
        [WATCH_STATUS] = {-1, 0, on_status},
        [WATCH_DOG] = {-1, 0, on_dog},
        [WATCH_PINS] = {-1, 0, on_pins},
    };
    if (!(server->base = event_base_new()))
        return error_errno(error, "cannot make the event loop");
    for (int i = 0; i < N_WATCHES; i++) {
        server->watches[i] =
            event_new(server->base, watches[i].fd, watches[i].what, watches[i].callback, server);
        if (!server->watches[i] || (watches[i].what && event_add(server->watches[i], NULL) < 0))
            return error_errno(error, "cannot add to the event loop");
    }
    return 0;
}

static int make_state_dir(struct server *server, struct error *error)
{
    server->state_dir = options_state_dir(server->options);
    int r = file_make_folders(server->state_dir, 0700, error);
    if (r >= 0 && access(server->state_dir, W_OK | X_OK) < 0)
        r = error_errno(error, "cannot write to %s", server->state_dir);
    return r < 0 ? error_wrap(error, r, "--state-dir") : 0;
}

/* So that a mistake in it shows now. The state folder stands for a model that has no files. */
static int check_template(const struct server *server, struct error *error)
{
    CLEANUP(chat_freep) struct chat *chat = NULL;
    const char *path = server->options->chat_template;
    return path ? chat_load(server->state_dir, path, &chat, error) : 0;
}

static void warn(const char *message)
{
    log_error("%s", message);
}

static int start_engine(struct server *server, struct error *error)
{
    server->pages_dir = xasprintf("%s/pages", server->state_dir);
    server->memos_dir = xasprintf("%s/fingerprints", server->state_dir);
    struct engine_config config = {
        .kv_bytes = server->compute->runner.kv_bytes,
        .tiers = {.folder = server->pages_dir,
                  .budgets = {0, server->compute->runner.ram_bytes, server->disk_bytes},
                  .warn = warn},
        .memo_folder = server->memos_dir,
    };
    return expiry_open(server, &config.tiers, error)
               ?: engine_start(&config, &server->engine_events, &server->engine, error);
}

/* Before anything in the state folder is changed. */
static int start_tenants(struct server *server, struct error *error)
{
    struct statvfs disk = {0};
    statvfs(server->state_dir, &disk);
    int r = units_parse_size(server->options->kv_disk, (uint64_t)disk.f_blocks * disk.f_frsize,
                             &server->disk_bytes, error);
    tenants_start(server);
    list_for_each (struct tenant, tenant, &server->tenants, link)
        r = r < 0 ? r : store_check_version(tenant->store, error);
    return r;
}

static int start(struct server *server, struct error *error)
{
    static const char *const lane_names[N_LANES] = {"short text", "long text", "loading", "store",
                                                    "names"};
    const struct options *options = server->options;
    int r;
    if ((r = mailbox_init(&server->finished_tasks, error)) < 0 ||
        (r = mailbox_init(&server->engine_events, error)) < 0 ||
        (r = make_state_dir(server, error)) < 0 || (r = check_template(server, error)) < 0 ||
        (r = start_tenants(server, error)) < 0 || (r = add_watches(server, error)) < 0 ||
        (r = listener_open(&server->listener, server->base, options->socket,
                           options->shared ? 0666 : 0600, error)) < 0 ||
        (r = compute_check(server->compute, error)) < 0 || (r = start_engine(server, error)) < 0)
        return r;
    for (int i = 0; i < N_LANES; i++)
        if ((r = worker_start(lane_names[i], &server->finished_tasks, &server->workers[i], error)) <
            0)
            return r;
    server->store_workers = store_workers_new(server);

    expiry_start(server);
    models_start(server);
    server_note_connections(server);
    log_line("listening on %s%s, with up to %s of KV cache", server->listener.path,
             server->listener.n_sockets > 1 ? " and others" : "",
             units_size(server->compute->runner.kv_bytes).text);
    service_start(server);
    if (options->ready_fd >= 0) {
        file_write_all(options->ready_fd, "\n", 1);
        close(options->ready_fd);
    }
    return 0;
}

/* Each part goes before those that it depends on. Any may not have been started. */
static void stop(struct server *server)
{
    server->draining = server->stopping = true;
    listener_close(&server->listener);
    list_for_each (struct connection, connection, &server->connections, link)
        connection_dismiss(connection, -EIO, server->stop_reason.message);

    for (int i = 0; i < N_LANES; i++)
        worker_stop(server->workers[i]);
    store_workers_stop(server->store_workers);
    on_tasks(-1, 0, server);
    store_workers_free(TAKE(server->store_workers));
    engine_stop(TAKE(server->engine));
    on_engine(-1, 0, server);
    requests_free(server->requests);
    models_free(server->models);
    expiry_close(server);

    for (int i = 0; i < N_WATCHES && server->watches[i]; i++)
        event_free(server->watches[i]);
    if (server->base)
        event_base_free(server->base);
    mailbox_destroy(&server->finished_tasks);
    mailbox_destroy(&server->engine_events);
    tenants_free(server);
    options_free(server->reloaded);
    free(server->listener.path);
    free(server->state_dir);
    free(server->pages_dir);
    free(server->memos_dir);
}

int server_run(const struct options *options, const struct compute *compute, int argc, char **argv)
{
    struct server server = {
        .options = options,
        .compute = compute,
        .start_ns = clock_ns(),
        .settings = options,
        .review_ns = INT64_MAX,
        .listener = {.accepted = on_accepted, .lost = on_socket_lost, .context = &server},
        .reload = {.argc = argc, .argv = argv},
        .finished_tasks = MAILBOX_CLOSED(server.finished_tasks),
        .engine_events = MAILBOX_CLOSED(server.engine_events),
        .requests = requests_new(compute->runner.max_seqs + options->max_queue),
    };
    list_init(&server.connections);
    list_init(&server.tenants);

    struct error error;
    if (start(&server, &error) < 0) {
        log_error("%s", error.message);
        server.exit_status = EXIT_FAILURE;
    } else {
        event_base_dispatch(server.base);
    }
    stop(&server);
    return server.exit_status;
}
