/*
 * The gateway's one connection to the daemon, which carries every client's requests. It is made
 * when one needs it, off the loop, and closed when unused, so that the daemon may exit when idle.
 */
#pragma once

#include "client/common/connect.h"
#include "client/gateway/http/failure.h"
#include "client/gateway/http/loop.h"
#include "common/base/worker.h"

/* One request to the daemon. Its callbacks may free it, and never run within uplink_submit. */
struct job {
    kvc_request *request; /* The job frees it. */
    size_t size;          /* of that, roughly */
    /* Gets each event up to `done`, and may take it. */
    void (*on_event)(struct job *job, kvc_event **event);
    void (*on_failure)(struct job *job, const struct failure *failure);

    struct uplink *uplink; /* NULL unless it is in flight */
    struct list link;
    int64_t id; /* 0 until it is sent */
};

int uplink_new(struct event_base *base, const struct cli *cli, struct uplink **out,
               struct error *error);

/* No job may be left, nor any task, which may take for ever: see uplink_is_working. */
void uplink_free(struct uplink *uplink);
bool uplink_is_working(const struct uplink *uplink);

void uplink_submit(struct uplink *uplink, struct job *job);

/* Closes the connection, and fails every job with this cause. */
void uplink_break(struct uplink *uplink, const char *cause);

/* A number that is new for each connection, or 0 while there is none. */
uint64_t uplink_epoch(const struct uplink *uplink);

/* For other work that would block the loop. */
void uplink_run(struct uplink *uplink, struct task *task);

/* Sends "pause", "resume" or "cancel", if the daemon has the job. */
void job_control(struct job *job, const char *op);

/* Cancels it if need be. No callback follows. */
void job_drop(struct job *job);
