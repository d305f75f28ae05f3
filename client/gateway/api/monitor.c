#include "client/gateway/api/monitor.h"

#include <string.h>

#include "client/gateway/api/openai/openai.h"
#include "common/base/alloc.h"

enum { HEALTH_MS = 2000, METRICS_MS = 10000 };

struct probe {
    struct exchange *exchange;
    struct exchange_watcher watcher;
    struct job job;
    struct event *deadline;
    bool is_health;
};

static void probe_free(struct probe *probe)
{
    job_drop(&probe->job);
    event_free(probe->deadline);
    free(probe);
}

static void on_hangup(struct exchange_watcher *watcher)
{
    probe_free(CONTAINER_OF(watcher, struct probe, watcher));
}

/* /health needs no key, so its error must not reveal a socket or file path. */
static void on_failure(struct job *job, const struct failure *failure)
{
    struct probe *probe = CONTAINER_OF(job, struct probe, job);
    struct failure down;
    failure_set(&down, FAULT_UNAVAILABLE, "the daemon is down, or not ready");
    exchange_fail(probe->exchange, openai_write_failure, probe->is_health ? &down : failure);
    probe_free(probe);
}

static void on_deadline(int fd, short what, void *context)
{
    struct probe *probe = context;
    struct failure failure;
    failure_set(&failure, FAULT_UNAVAILABLE, "the daemon does not answer");
    on_failure(&probe->job, &failure);
}

static void on_event(struct job *job, kvc_event **event)
{
    struct probe *probe = CONTAINER_OF(job, struct probe, job);
    if (!kvc_event_is_final(*event))
        return;
    if (bool_of(kvc_event_value(*event), "stopping")) {
        on_failure(job, NULL);
        return;
    }
    if (probe->is_health) {
        CLEANUP(json_writer_free) struct json_writer body = {0};
        json_begin_object(&body, NULL);
        json_write_string(&body, "status", "ok");
        json_end_object(&body);
        exchange_reply_json(probe->exchange, &body.text);
    } else {
        CLEANUP(buf_free) struct buf body = {0};
        buf_add_string(&body, string_of(kvc_event_value(*event), "text"));
        exchange_reply(probe->exchange, 200, "text/plain; version=0.0.4; charset=utf-8", &body);
    }
    probe_free(probe);
}

static void start(struct gateway *gateway, struct exchange *exchange, bool is_health)
{
    struct probe *probe = xmalloc(sizeof *probe);
    *probe = (struct probe){
        .exchange = exchange,
        .watcher.on_hangup = on_hangup,
        .job = {kvc_request_new(is_health ? "status" : "metrics"), .on_event = on_event,
                .on_failure = on_failure},
        .deadline = loop_timer(gateway->base, on_deadline, probe),
        .is_health = is_health,
    };
    loop_after(probe->deadline, is_health ? HEALTH_MS : METRICS_MS);
    exchange_watch(exchange, &probe->watcher);
    upstream_submit(gateway->upstream, &probe->job);
}

void monitor_health(struct gateway *gateway, struct exchange *exchange)
{
    start(gateway, exchange, true);
}

void monitor_metrics(struct gateway *gateway, struct exchange *exchange)
{
    start(gateway, exchange, false);
}
