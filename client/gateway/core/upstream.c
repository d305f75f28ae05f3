#include "client/gateway/core/upstream.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "common/base/alloc.h"

enum { IDLE_MS = 60 * 1000, BACKLOG_MAX = 128 << 20 };

struct upstream {
    struct event_base *base;
    const struct cli *cli;
    kvc_client *client; /* or NULL */
    struct event *readable, *writable;
    struct event *flush, *idle;
    struct list unsent, sent;
    size_t queued_bytes; /* queued in `client` since its output buffer was last empty */
    uint64_t epoch;
    bool is_connecting, is_down;

    struct worker *worker;
    struct mailbox finished;
    struct event *on_finished;
    int n_tasks;
    struct attempt {
        struct task task;
        kvc_client *client;
        struct error error;
    } attempt; /* owned by the worker while is_connecting */
};

static void detach(struct job *job)
{
    struct upstream *upstream = TAKE(job->upstream);
    list_remove(&job->link);
    kvc_request_free(TAKE(job->request));
    if (list_empty(&upstream->sent))
        loop_after(upstream->idle, IDLE_MS);
}

static void fail(struct job *job, const struct failure *failure)
{
    detach(job);
    job->on_failure(job, failure);
}

static void disconnect(struct upstream *upstream)
{
    loop_free(TAKE(upstream->readable));
    loop_free(TAKE(upstream->writable));
    kvc_free(TAKE(upstream->client));
    upstream->queued_bytes = 0;
}

/* A failure callback may drop other jobs, so the list is re-read after each one. */
void upstream_abort(struct upstream *upstream, const char *cause)
{
    struct failure failure;
    struct list jobs;
    failure_set(&failure, FAULT_UNAVAILABLE, "%s", cause);
    disconnect(upstream);
    list_init(&jobs);
    list_splice(&jobs, &upstream->sent);
    list_splice(&jobs, &upstream->unsent);
    for (struct job *job; (job = list_first(&jobs, struct job, link));)
        fail(job, &failure);
}

static enum fault fault_of(const kvc_value *error)
{
    static const struct {
        const char *code;
        enum fault fault;
    } faults[] = {
        {"bad_request", FAULT_INVALID}, {"too_long", FAULT_TOO_LONG},  {"busy", FAULT_BUSY},
        {"quota", FAULT_QUOTA},         {"not_found", FAULT_NO_MODEL}, {"denied", FAULT_DENIED},
    };
    enum fault fault = FAULT_INTERNAL;
    for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
        if (strcmp(string_of(error, "code"), faults[i].code) == 0)
            fault = faults[i].fault;
    bool is_stopping = bool_of(error, "stopping"); /* A proxy should then go elsewhere. */
    return is_stopping && (fault == FAULT_BUSY || fault == FAULT_INTERNAL) ? FAULT_UNAVAILABLE
                                                                           : fault;
}

/* Removes advice, such as a kvctl flag, that an HTTP client cannot follow. */
static void drop_advice(char *message, const char *advice)
{
    char *start = strstr(message, advice);
    if (start)
        memmove(start, start + strlen(advice), strlen(start) - strlen(advice) + 1);
}

/*
 * The body's field that an error from the daemon is about, or NULL. The daemon starts a message
 * about malformed messages with their path. An unknown role is well formed, and names no field.
 */
static const char *field_of(const char *message)
{
    bool is_about_messages = strncmp(message, "messages", strlen("messages")) == 0;
    return is_about_messages && !strstr(message, ".role must be system") ? "messages" : NULL;
}

static void deliver(struct upstream *upstream, kvc_event **event)
{
    int64_t id = kvc_event_id(*event);
    list_for_each (struct job, job, &upstream->sent, link) {
        if (job->id != id)
            continue;
        if (strcmp(kvc_event_name(*event), "error") == 0) {
            struct failure failure;
            const kvc_value *error = kvc_event_value(*event);
            failure_set(&failure, fault_of(error), "%s", string_of(error, "message"));
            failure.field = field_of(failure.error.message);
            drop_advice(failure.error.message, ", or use --truncate");
            fail(job, &failure);
            return;
        }
        if (kvc_event_is_final(*event))
            detach(job);
        job->on_event(job, event);
        return;
    }
}

static void watch_output(struct upstream *upstream)
{
    if (kvc_poll_events(upstream->client) & POLLOUT)
        event_add(upstream->writable, NULL);
    else
        upstream->queued_bytes = 0;
}

static void on_ready(int fd, short what, void *context)
{
    struct upstream *upstream = context;
    int r;
    kvc_process(upstream->client);
    for (kvc_event *event; (r = kvc_next_event(upstream->client, &event)) > 0;
         kvc_event_free(event))
        deliver(upstream, &event);
    if (r < 0)
        upstream_abort(upstream, kvc_error(upstream->client));
    else
        watch_output(upstream);
}

static void send_job(struct upstream *upstream, struct job *job)
{
    struct failure failure;
    if (upstream->queued_bytes + job->size > BACKLOG_MAX) {
        failure_set(&failure, FAULT_BUSY, "the daemon has yet to read earlier requests");
        fail(job, &failure);
        return;
    }
    int64_t id = kvc_send(upstream->client, job->request);
    if (id < 0) {
        failure_set(&failure, FAULT_INVALID, "%s", kvc_error(upstream->client));
        fail(job, &failure);
        return;
    }
    job->id = id;
    kvc_request_free(TAKE(job->request));
    list_remove(&job->link);
    list_insert_before(&upstream->sent, &job->link);
    upstream->queued_bytes += job->size;
    watch_output(upstream);
}

static void flush(int fd, short what, void *context)
{
    struct upstream *upstream = context;
    for (struct job *job;
         upstream->client && (job = list_first(&upstream->unsent, struct job, link));)
        send_job(upstream, job);
    if (!list_empty(&upstream->unsent) && !upstream->is_connecting) {
        upstream->is_connecting = true;
        upstream_run(upstream, &upstream->attempt.task);
    }
}

/* Runs on the worker, since a daemon answers `hello` only after it has loaded its models. */
static void try_connecting(struct task *task)
{
    struct attempt *attempt = CONTAINER_OF(task, struct attempt, task);
    const struct cli *cli = CONTAINER_OF(attempt, struct upstream, attempt)->cli;
    CLEANUP(kvc_freep) kvc_client *client = NULL;
    if (connect_named(cli) || connect_has_service()) {
        if (kvc_connect(client = kvc_new(), cli->socket) >= 0)
            attempt->client = TAKE(client);
        error_format(&attempt->error, "%s", attempt->client ? "" : kvc_error(client));
    } else if (connect_daemon(cli, &client) == 0) {
        attempt->client = TAKE(client);
    } else {
        error_format(&attempt->error, "cannot start a daemon; the gateway's log says why");
    }
}

static void on_connect_done(struct task *task)
{
    struct upstream *upstream = CONTAINER_OF(task, struct upstream, attempt.task);
    upstream->is_connecting = false;
    upstream->client = TAKE(upstream->attempt.client);
    if (upstream->is_down != !upstream->client)
        output_note("%s",
                    upstream->client ? "the daemon is back" : upstream->attempt.error.message);
    upstream->is_down = !upstream->client;
    if (upstream->is_down) {
        upstream_abort(upstream, upstream->attempt.error.message);
        return;
    }
    int fd = kvc_fd(upstream->client);
    upstream->readable = loop_watch(upstream->base, fd, EV_READ | EV_PERSIST, on_ready, upstream);
    upstream->writable = loop_watch(upstream->base, fd, EV_WRITE, on_ready, upstream);
    upstream->epoch++;
    loop_after(upstream->idle, IDLE_MS);
    flush(-1, 0, upstream);
}

static void on_finished(int fd, short what, void *context)
{
    struct upstream *upstream = context;
    struct list tasks;
    list_init(&tasks);
    mailbox_take(&upstream->finished, false, &tasks);
    list_for_each (struct task, task, &tasks, link) {
        list_remove(&task->link);
        upstream->n_tasks--;
        task->finish(task);
    }
}

static void on_idle(int fd, short what, void *context)
{
    struct upstream *upstream = context;
    if (list_empty(&upstream->sent) && list_empty(&upstream->unsent))
        disconnect(upstream);
}

int upstream_new(struct event_base *base, const struct cli *cli, struct upstream **out,
                 struct error *error)
{
    struct upstream *upstream = *out = xmalloc(sizeof *upstream);
    *upstream = (struct upstream){
        .base = base,
        .cli = cli,
        .flush = loop_timer(base, flush, upstream),
        .idle = loop_timer(base, on_idle, upstream),
        .attempt.task = {.run = try_connecting, .finish = on_connect_done},
    };
    list_init(&upstream->unsent);
    list_init(&upstream->sent);
    int r = mailbox_init(&upstream->finished, error);
    if (r < 0)
        return r;
    upstream->on_finished =
        loop_watch(base, upstream->finished.fd, EV_READ | EV_PERSIST, on_finished, upstream);
    return worker_start("connect", &upstream->finished, &upstream->worker, error);
}

void upstream_free(struct upstream *upstream)
{
    if (!upstream)
        return;
    worker_stop(upstream->worker);
    disconnect(upstream);
    loop_free(upstream->flush);
    loop_free(upstream->idle);
    loop_free(upstream->on_finished);
    mailbox_destroy(&upstream->finished);
    free(upstream);
}

bool upstream_is_working(const struct upstream *upstream)
{
    return upstream && upstream->n_tasks > 0;
}

void upstream_submit(struct upstream *upstream, struct job *job)
{
    job->upstream = upstream;
    job->id = 0;
    list_insert_before(&upstream->unsent, &job->link);
    event_active(upstream->flush, 0, 0);
}

uint64_t upstream_epoch(const struct upstream *upstream)
{
    return upstream->client ? upstream->epoch : 0;
}

void upstream_run(struct upstream *upstream, struct task *task)
{
    upstream->n_tasks++;
    worker_add(upstream->worker, task);
}

void job_control(struct job *job, const char *op)
{
    if (!job->upstream || !job->id || !job->upstream->client)
        return;
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new(op);
    kvc_request_add_int(request, "target", job->id);
    kvc_send(job->upstream->client, request);
    watch_output(job->upstream);
}

void job_drop(struct job *job)
{
    job_control(job, "cancel");
    if (job->upstream)
        detach(job);
    kvc_request_free(TAKE(job->request));
}
