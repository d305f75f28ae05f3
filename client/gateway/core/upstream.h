/*
 * The gateway's one connection to the daemon, which multiplexes every client's requests. It is
 * opened on demand, on a worker thread, and closed after a minute without use, so that an idle
 * daemon can exit. Every function here, and every job callback, runs on the event loop's thread.
 */
#pragma once

#include "client/common/connect.h"
#include "client/gateway/http/failure.h"
#include "client/gateway/http/loop.h"
#include "common/base/worker.h"

/* One request to the daemon. Its callbacks may free it, and never run within upstream_submit. */
struct job {
    kvc_request *request; /* owned by the job */
    size_t size;          /* the request's estimated size in bytes */
    /* Called for each event, up to and including `done`. It may TAKE the event. */
    void (*on_event)(struct job *job, kvc_event **event);
    void (*on_failure)(struct job *job, const struct failure *failure);

    struct upstream *upstream; /* NULL unless it is in flight */
    struct list link;
    int64_t id; /* 0 until it is sent */
};

int upstream_new(struct event_base *base, const struct cli *cli, struct upstream **out,
                 struct error *error);

/* No job or task may be pending. A task can block for ever, so check upstream_is_working. */
void upstream_free(struct upstream *upstream);
bool upstream_is_working(const struct upstream *upstream);

void upstream_submit(struct upstream *upstream, struct job *job);

/* Closes the connection, and fails every job with the message `cause`. */
void upstream_abort(struct upstream *upstream, const char *cause);

/* A counter that identifies the current connection, or 0 while disconnected. */
uint64_t upstream_epoch(const struct upstream *upstream);

/* Runs a blocking task on the worker thread, and then its `finish` on the event loop. */
void upstream_run(struct upstream *upstream, struct task *task);

/* Sends "pause", "resume" or "cancel", if the daemon has the job. */
void job_control(struct job *job, const char *op);

/* Cancels the job if it is in flight, and frees its request. No callback follows. */
void job_drop(struct job *job);
