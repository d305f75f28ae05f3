#include "daemon/server.h"

#include <errno.h>
#include <signal.h>
#include <sys/statvfs.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/units.h"
#include "daemon/connection.h"
#include "daemon/log.h"
#include "daemon/models.h"
#include "daemon/relay.h"
#include "daemon/session/classes.h"
#include "session/store.h"

enum { ACCEPT_RETRY_MS = 100 };

/* Pins end by the calendar, which goes on while the machine sleeps and timers do not. */
enum { REVIEW_MS_MAX = 60 * 1000 };

void server_stop(struct server *server, int exit_status, const char *reason)
{
    if (server->stopping)
        return;
    log_line("stopping: %s", reason);
    error_format(&server->stop_reason, "kvserved is stopping: %s", reason);
    server->stopping = true;
    server->exit_status = exit_status;
    event_base_loopbreak(server->base);
}

void server_note_connections(struct server *server)
{
    struct timeval delay = server_timeval(server->options->idle_exit_ms);
    if (server->options->idle_exit_ms && list_empty(&server->connections))
        event_add(server->watches[WATCH_IDLE], &delay);
    else
        event_del(server->watches[WATCH_IDLE]);
}

void server_review_pins_in(struct server *server, int64_t ms)
{
    struct timeval delay = server_timeval(MIN(MAX(ms, 1), REVIEW_MS_MAX));
    event_add(server->watches[WATCH_PINS], &delay);
}

static void on_pins(int fd, short what, void *context)
{
    cache_review_pins(context, NULL);
}

static void on_accept(int listener, short what, void *context)
{
    struct server *server = context;
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0) {
        connection_open(server, fd);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        /* Out of descriptors. The client stays in the backlog, and trying at once would spin. */
        struct timeval delay = server_timeval(ACCEPT_RETRY_MS);
        event_del(server->watches[WATCH_ACCEPT]);
        event_add(server->watches[WATCH_RETRY], &delay);
    }
}

static void on_retry(int fd, short what, void *context)
{
    struct server *server = context;
    event_add(server->watches[WATCH_ACCEPT], NULL);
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
        else
            relay_event(request_by_serial(server, event->id), event);
        engine_event_free(event);
    }
}

static void on_signal(int number, short what, void *context)
{
    server_stop(context, EXIT_SUCCESS, number == SIGINT ? "it got SIGINT" : "it got SIGTERM");
}

static void on_idle(int fd, short what, void *context)
{
    server_stop(context, EXIT_SUCCESS, "it is idle");
}

static int add_watches(struct server *server, struct error *error)
{
    const struct {
        int fd;
        short what; /* 0 for a timer, which starts later */
        event_callback_fn callback;
    } watches[N_WATCHES] = {
        [WATCH_ACCEPT] = {server->listener.fd, EV_READ | EV_PERSIST, on_accept},
        [WATCH_TASKS] = {server->finished_tasks.fd, EV_READ | EV_PERSIST, on_tasks},
        [WATCH_ENGINE] = {server->engine_events.fd, EV_READ | EV_PERSIST, on_engine},
        [WATCH_SIGINT] = {SIGINT, EV_SIGNAL | EV_PERSIST, on_signal},
        [WATCH_SIGTERM] = {SIGTERM, EV_SIGNAL | EV_PERSIST, on_signal},
        [WATCH_IDLE] = {-1, 0, on_idle},
        [WATCH_RETRY] = {-1, 0, on_retry},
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
    const char *given = server->options->state_dir;
    server->state_dir =
        given ? xstrdup(given) : file_xdg_path("XDG_STATE_HOME", ".local/state", "kvserved");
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
    log_line("%s", message);
}

static int start_engine(struct server *server, struct error *error)
{
    server->pages_dir = xasprintf("%s/pages", server->state_dir);
    server->memos_dir = xasprintf("%s/fingerprints", server->state_dir);
    struct engine_config config = {
        .kv_bytes = server->compute->runner.kv_bytes,
        .tiers = {server->pages_dir, {[TIER_RAM] = server->compute->ram_bytes}, warn},
        .memo_folder = server->memos_dir,
    };
    struct statvfs disk = {0};
    statvfs(server->state_dir, &disk);
    int r = units_parse_size(server->options->kv_disk, (uint64_t)disk.f_blocks * disk.f_frsize,
                             &config.tiers.budgets[TIER_DISK], error);
    return r < 0 ? r : engine_start(&config, &server->engine_events, &server->engine, error);
}

static int start(struct server *server, struct error *error)
{
    static const char *const lane_names[N_LANES] = {"short text", "long text", "loading", "store"};
    const struct options *options = server->options;
    int r;
    if ((r = mailbox_init(&server->finished_tasks, error)) < 0 ||
        (r = mailbox_init(&server->engine_events, error)) < 0 ||
        (r = make_state_dir(server, error)) < 0 || (r = check_template(server, error)) < 0 ||
        (r = store_new(server->state_dir, &server->store, error)) < 0 ||
        (r = listener_open(options->socket, &server->listener, error)) < 0 ||
        (r = compute_check(server->compute, error)) < 0 || (r = add_watches(server, error)) < 0 ||
        (r = start_engine(server, error)) < 0)
        return r;
    for (int i = 0; i < N_LANES; i++)
        if ((r = worker_start(lane_names[i], &server->finished_tasks, &server->workers[i], error)) <
            0)
            return r;

    models_start(server);
    server_note_connections(server);
    log_line("listening on %s, with up to %s of KV cache", server->listener.address.sun_path,
             units_size(server->compute->runner.kv_bytes).text);
    if (options->ready_fd >= 0) {
        file_write_all(options->ready_fd, "\n", 1);
        close(options->ready_fd);
    }
    return 0;
}

/* Each part goes before those that it depends on. Any may not have been started. */
static void stop(struct server *server)
{
    server->stopping = true;
    listener_close(&server->listener);
    list_for_each (struct connection, connection, &server->connections, link)
        connection_dismiss(connection, server->stop_reason.message);

    for (int i = 0; i < N_LANES; i++)
        worker_stop(server->workers[i]);
    on_tasks(-1, 0, server);
    engine_stop(TAKE(server->engine));
    on_engine(-1, 0, server);
    requests_free(server->requests);
    models_free(server->models);

    for (int i = 0; i < N_WATCHES && server->watches[i]; i++)
        event_free(server->watches[i]);
    if (server->base)
        event_base_free(server->base);
    mailbox_destroy(&server->finished_tasks);
    mailbox_destroy(&server->engine_events);
    store_free(server->store);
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
        .listener.fd = -1,
        .finished_tasks = MAILBOX_CLOSED(server.finished_tasks),
        .engine_events = MAILBOX_CLOSED(server.engine_events),
        .requests = requests_new(compute->runner.max_seqs + options->max_queue),
    };
    list_init(&server.connections);
    list_init(&server.tickets);

    struct error error;
    if (start(&server, &error) < 0) {
        log_line("%s", error.message);
        server.exit_status = EXIT_FAILURE;
    } else {
        event_base_dispatch(server.base);
    }
    stop(&server);
    return server.exit_status;
}
