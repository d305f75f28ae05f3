#include "client/gateway/core/uplink.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "common/base/alloc.h"

enum { IDLE_MS = 60 * 1000, BACKLOG_MAX = 128 << 20 };

struct uplink {
    struct event_base *base;
    const struct cli *cli;
    kvc_client *client; /* or NULL */
    struct event *readable, *writable;
    struct event *flush, *idle;
    struct list unsent, sent;
    size_t queued_bytes; /* given to the client since it last had nothing to write */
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
    } attempt; /* the worker's, while it is connecting */
};

static void end(struct job *job)
{
    struct uplink *uplink = TAKE(job->uplink);
    list_remove(&job->link);
    kvc_request_free(TAKE(job->request));
    if (list_empty(&uplink->sent))
        loop_after(uplink->idle, IDLE_MS);
}

static void fail(struct job *job, const struct failure *failure)
{
    end(job);
    job->on_failure(job, failure);
}

static void disconnect(struct uplink *uplink)
{
    loop_free(TAKE(uplink->readable));
    loop_free(TAKE(uplink->writable));
    kvc_free(TAKE(uplink->client));
    uplink->queued_bytes = 0;
}

/* A job that fails may drop others. */
void uplink_break(struct uplink *uplink, const char *cause)
{
    struct failure failure;
    struct list jobs;
    failure_set(&failure, FAULT_UNAVAILABLE, "%s", cause);
    disconnect(uplink);
    list_init(&jobs);
    list_splice(&jobs, &uplink->sent);
    list_splice(&jobs, &uplink->unsent);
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

/* For a cure that a client of the gateway does not have. */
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

static void deliver(struct uplink *uplink, kvc_event **event)
{
    int64_t id = kvc_event_id(*event);
    list_for_each (struct job, job, &uplink->sent, link) {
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
            end(job);
        job->on_event(job, event);
        return;
    }
}

static void watch_output(struct uplink *uplink)
{
    if (kvc_poll_events(uplink->client) & POLLOUT)
        event_add(uplink->writable, NULL);
    else
        uplink->queued_bytes = 0;
}

static void on_ready(int fd, short what, void *context)
{
    struct uplink *uplink = context;
    int r;
    kvc_process(uplink->client);
    for (kvc_event *event; (r = kvc_next_event(uplink->client, &event)) > 0; kvc_event_free(event))
        deliver(uplink, &event);
    if (r < 0)
        uplink_break(uplink, kvc_error(uplink->client));
    else
        watch_output(uplink);
}

static void send_job(struct uplink *uplink, struct job *job)
{
    struct failure failure;
    if (uplink->queued_bytes + job->size > BACKLOG_MAX) {
        failure_set(&failure, FAULT_BUSY, "the daemon has yet to read earlier requests");
        fail(job, &failure);
        return;
    }
    int64_t id = kvc_send(uplink->client, job->request);
    if (id < 0) {
        failure_set(&failure, FAULT_INVALID, "%s", kvc_error(uplink->client));
        fail(job, &failure);
        return;
    }
    job->id = id;
    kvc_request_free(TAKE(job->request));
    list_remove(&job->link);
    list_insert_before(&uplink->sent, &job->link);
    uplink->queued_bytes += job->size;
    watch_output(uplink);
}

static void flush(int fd, short what, void *context)
{
    struct uplink *uplink = context;
    for (struct job *job; uplink->client && (job = list_first(&uplink->unsent, struct job, link));)
        send_job(uplink, job);
    if (!list_empty(&uplink->unsent) && !uplink->is_connecting) {
        uplink->is_connecting = true;
        uplink_run(uplink, &uplink->attempt.task);
    }
}

/* On the worker, since a daemon answers only once it has loaded its models. */
static void try_connecting(struct task *task)
{
    struct attempt *attempt = CONTAINER_OF(task, struct attempt, task);
    const struct cli *cli = CONTAINER_OF(attempt, struct uplink, attempt)->cli;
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

static void take_connection(struct task *task)
{
    struct uplink *uplink = CONTAINER_OF(task, struct uplink, attempt.task);
    uplink->is_connecting = false;
    uplink->client = TAKE(uplink->attempt.client);
    if (uplink->is_down != !uplink->client)
        output_note("%s", uplink->client ? "the daemon is back" : uplink->attempt.error.message);
    uplink->is_down = !uplink->client;
    if (uplink->is_down) {
        uplink_break(uplink, uplink->attempt.error.message);
        return;
    }
    int fd = kvc_fd(uplink->client);
    uplink->readable = loop_watch(uplink->base, fd, EV_READ | EV_PERSIST, on_ready, uplink);
    uplink->writable = loop_watch(uplink->base, fd, EV_WRITE, on_ready, uplink);
    uplink->epoch++;
    loop_after(uplink->idle, IDLE_MS);
    flush(-1, 0, uplink);
}

static void on_finished(int fd, short what, void *context)
{
    struct uplink *uplink = context;
    struct list tasks;
    list_init(&tasks);
    mailbox_take(&uplink->finished, false, &tasks);
    list_for_each (struct task, task, &tasks, link) {
        list_remove(&task->link);
        uplink->n_tasks--;
        task->finish(task);
    }
}

static void on_idle(int fd, short what, void *context)
{
    struct uplink *uplink = context;
    if (list_empty(&uplink->sent) && list_empty(&uplink->unsent))
        disconnect(uplink);
}

int uplink_new(struct event_base *base, const struct cli *cli, struct uplink **out,
               struct error *error)
{
    struct uplink *uplink = *out = xmalloc(sizeof *uplink);
    *uplink = (struct uplink){
        .base = base,
        .cli = cli,
        .flush = loop_timer(base, flush, uplink),
        .idle = loop_timer(base, on_idle, uplink),
        .attempt.task = {.run = try_connecting, .finish = take_connection},
    };
    list_init(&uplink->unsent);
    list_init(&uplink->sent);
    int r = mailbox_init(&uplink->finished, error);
    if (r < 0)
        return r;
    uplink->on_finished =
        loop_watch(base, uplink->finished.fd, EV_READ | EV_PERSIST, on_finished, uplink);
    return worker_start("connect", &uplink->finished, &uplink->worker, error);
}

void uplink_free(struct uplink *uplink)
{
    if (!uplink)
        return;
    worker_stop(uplink->worker);
    disconnect(uplink);
    loop_free(uplink->flush);
    loop_free(uplink->idle);
    loop_free(uplink->on_finished);
    mailbox_destroy(&uplink->finished);
    free(uplink);
}

bool uplink_is_working(const struct uplink *uplink)
{
    return uplink && uplink->n_tasks > 0;
}

void uplink_submit(struct uplink *uplink, struct job *job)
{
    job->uplink = uplink;
    job->id = 0;
    list_insert_before(&uplink->unsent, &job->link);
    event_active(uplink->flush, 0, 0);
}

uint64_t uplink_epoch(const struct uplink *uplink)
{
    return uplink->client ? uplink->epoch : 0;
}

void uplink_run(struct uplink *uplink, struct task *task)
{
    uplink->n_tasks++;
    worker_add(uplink->worker, task);
}

void job_control(struct job *job, const char *op)
{
    if (!job->uplink || !job->id || !job->uplink->client)
        return;
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new(op);
    kvc_request_add_int(request, "target", job->id);
    kvc_send(job->uplink->client, request);
    watch_output(job->uplink);
}

void job_drop(struct job *job)
{
    job_control(job, "cancel");
    if (job->uplink)
        end(job);
    kvc_request_free(TAKE(job->request));
}
