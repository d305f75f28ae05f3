/*
 * An operation of the protocol, as its file in ops/ declares it.
 *
 * An operation is either immediate, with `answer_now`, or runs as a request (see request.h). The
 * default course of a request is: get the model, `prepare` on a worker, `proceed` on the event
 * loop. An operation with `start` chooses its own steps, and may join that course by
 * request_find_model.
 */
#pragma once

#include "daemon/models/served.h"
#include "daemon/net/connection.h"
#include "daemon/request/params.h"

struct request;

/* One step of a request, on the event loop. It must hand the request on, or end it. */
typedef void request_step(struct request *request);

/* Work on a worker thread. It may use the request, but not the request's connection or the daemon's
 * changing state. A negative result fails the request. */
typedef int request_work(struct request *request, struct error *error);

/* A parsed frame, with the bytes that its strings point into. */
struct input_frame {
    char *bytes;
    size_t size;
    struct frame frame;
};

static inline size_t input_frame_memory(const struct input_frame *input)
{
    return input->size + input->frame.n_values * sizeof(msgpack_object);
}

static inline void input_frame_free(struct input_frame *input)
{
    frame_free(&input->frame);
    free(input->bytes);
    *input = (struct input_frame){0};
}

/* Any member may be zero. */
struct operation {
    const char *name;
    const struct param *keys;
    params_check *check;

    /* A variant shares the name and keys of another operation, and takes over those of its requests
     * that give one of the keys in `selected_by`. */
    const struct operation *variant_of;
    const char *const *selected_by;

    /* Marks the operation that must come first on a connection. A failure closes the connection. */
    int (*admit)(const struct connection *connection, struct error *error);

    /* Adds to the `done` event, which is sent as soon as this returns. */
    int (*answer_now)(struct connection *connection, const struct params *params,
                      struct writer *done, struct error *error);

    size_t state_size;     /* of request->state, which starts zeroed */
    request_step *destroy; /* frees what request->state holds */
    request_step *start;
    enum model_need need;
    request_work *prepare;
    request_step *proceed;

    /* Sends the final event of a request that is cancelled or times out outside the engine. Without
     * this, such a request runs on. */
    void (*send_cancelled)(struct request *request, enum finish finish);

    /* Takes over a `data` frame that has the request's id. */
    void (*receive)(struct request *request, struct input_frame input);

    /* Reports the failure of an internal request, which has no client to tell. */
    void (*log_failure)(const struct request *request, const char *message);

    bool is_lightweight; /* served even while other requests are refused as `busy` */
};
