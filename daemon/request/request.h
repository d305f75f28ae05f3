/*
 * A request, from its frame to its final event.
 *
 * A request is a chain of steps on the event loop, in continuation-passing style: each step ends by
 * handing the request to a worker, the engine or a queue, and names the step that comes next. So
 * the loop never waits, and only one thread uses a request at a time. A failure between steps ends
 * the request with an error event.
 *
 * A request that loses its client is abandoned, but is freed only once no worker and no engine
 * event can refer to it. Internal requests, which the daemon starts for itself, have no client.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/request/operation.h"

/* Where a request is between steps. */
enum request_phase {
    REQUEST_WAITING,  /* on the event loop: for a model, a lock or more input */
    REQUEST_DRAINING, /* for its client to read its output */
    REQUEST_WORKING,  /* on a worker, or with a cache command in the engine */
    REQUEST_RUNNING,  /* as a job in the engine */
};

/* How a request that is rolling back will end. */
struct deferred_end {
    int result; /* a negative errno, with `error`; or 0, with `finish` */
    struct error error;
    enum finish finish;
};

struct request {
    struct list link;   /* in connection->requests */
    struct list in_all; /* in requests_list */
    struct daemon *daemon;
    struct tenant *tenant;
    struct connection *connection; /* NULL if the request is abandoned or internal */
    uint64_t id;                   /* the client's name for the request */
    uint64_t serial;               /* the daemon's and the engine's */
    int64_t arrival_ns;
    bool is_admin, is_internal;

    const struct operation *op;
    void *state;              /* the operation's own */
    struct input_frame input; /* freed when a job is submitted, */
    struct params params;     /* and every key is then absent */
    struct list attachments;  /* see request_attach */

    enum request_phase phase;
    request_step *next;
    bool committed; /* Its steps go on, even if it is cancelled or abandoned. */
    atomic_bool abandoned;
    bool paused; /* by its client */
    bool holds_input;
    bool cancel_sent; /* to the engine */

    /* The outcome of what it last waited for. */
    struct {
        struct task task;
        request_work *run;
        int result;
        struct error error;
    } work;
    struct answer answer; /* of a cache command */

    /* While this is set, a request that fails, is cancelled or is abandoned takes this step first.
     * That step, or a later one, calls request_end_rolled_back. */
    request_step *rollback;
    struct deferred_end *deferred_end; /* set once a rollback is due */

    size_t charged_bytes, freed_bytes; /* see charge.h */
    struct buf warning;                /* for the `done` event */

    /* NULL unless op->need calls for them. */
    struct preparation *prep;      /* see prepare.h */
    struct served_model *served;   /* once request_find_model has found it */
    struct generation *generation; /* see generation.h */
};

static inline struct recipient request_recipient(const struct request *request)
{
    return (struct recipient){request->connection, &request->id};
}

/* Whether the request may be shown the tenant's load and usage. */
static inline bool request_may_see(const struct request *request, const struct tenant *tenant)
{
    return request->is_admin || request->tenant == tenant;
}

/* Whether its client has paused it, or is not reading. */
static inline bool request_is_paused(const struct request *request)
{
    return request->paused || (request->connection && request->connection->congested);
}

/* Returns `size` zeroed bytes that live as long as the request. `release` runs when the request
 * ends, after op->destroy and in reverse order of attachment. */
void *request_attach(struct request *request, size_t size, request_step *release);

/* Frees the request's frame early, and `params` with it. */
void request_drop_input(struct request *request);

/* Stops or resumes reading the request's connection. Safe to repeat. */
void request_hold_input(struct request *request, bool hold);

/* Adds a sentence to the `warning` of the `done` event, unless it is there already. */
void request_warn(struct request *request, const char *format, ...) PRINTF(2, 3);

/* Starts an event for the request's client, which request_send then sends and destroys. */
void request_begin(const struct request *request, struct writer *writer, const char *event);
void request_send(const struct request *request, struct writer *writer);

/* Sends a `done` event that has only `finish`. It suits an operation's `send_cancelled`. */
void request_send_finish(struct request *request, enum finish finish);

/* Sends a cache command for the request's tenant, and waits for no answer. */
void request_post_cache_command(const struct request *request, struct cache_command command);

/* Handing the request on. Each of these must be the last thing that a step does. */

/* `next` runs unless `work` fails, and finds any positive result in request->work.result. */
void request_run(struct request *request, enum worker_id worker, request_work *work,
                 request_step *next);

/* Runs the command for the request's tenant and model. `next` finds request->answer set. */
void request_send_cache_command(struct request *request, struct cache_command command,
                                request_step *next);

/* Ending the request, from a step. Each of these frees it, at once or after a rollback. */

/* Adds any warning to `done`, and sends that. */
void request_answer(struct request *request, struct writer *done);
void request_answer_empty(struct request *request);
void request_fail(struct request *request, int result, const char *message);

/* Sends the final event that waited for the rollback. */
void request_end_rolled_back(struct request *request);

/* Sends nothing. No worker or engine event may still refer to the request. */
void request_end(struct request *request);

/* Interrupting a request from outside its steps, in any phase. None stops a committed request. */

/* `finish` is FINISH_CANCELLED or FINISH_TIMEOUT. */
void request_cancel(struct request *request, enum finish finish);

/* Ends the request with an error. */
void request_abort(struct request *request, int result, const char *message);

/* Detaches the request from its client, which gets no more events. */
void request_abandon(struct request *request);

/* For the rest of the request layer. */

/* Takes the `next` step, unless the request has failed or is no longer wanted. */
void request_resume(struct request *request);

/* At shutdown, once the workers and the engine have stopped. */
void request_end_all(struct daemon *daemon);
