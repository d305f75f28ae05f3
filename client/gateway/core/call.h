/*
 * A call is one HTTP generation request, independent of any API. An API's call_class only reads
 * fields and writes JSON. This module resolves the model, sends the call's subrequests to the
 * daemon, applies backpressure and keep-alives to a stream, and cancels when the client hangs up.
 *
 * A stream's headers are sent once the daemon has accepted every subrequest and there is something
 * to send, even a keep-alive. Until then, a failure is an ordinary reply with its own status.
 */
#pragma once

#include "client/gateway/core/fields.h"
#include "client/gateway/core/gateway.h"
#include "client/gateway/core/models.h"

enum { CALL_CHOICES_MAX = 128 };

/* One of a call's requests to the daemon. */
struct subrequest {
    struct call *call;
    struct job job;
    int index;            /* for the API to use */
    bool is_preliminary;  /* must finish before the other subrequests are sent */
    bool is_prefill_only; /* max_tokens was 0: one token is generated, and dropped */
    bool is_accepted;
    kvc_event *done;
};

struct call_class {
    size_t size; /* of the API's struct, which starts with its struct call */
    failure_writer *write_failure;
    /* Reads the body, adds the subrequests, and sets `streams`. */
    void (*read)(struct call *call, struct fields *fields);
    /* These three write to `out`, as SSE events in a stream. on_done may be NULL. */
    void (*on_token)(struct call *call, struct subrequest *subrequest, const kvc_value *token);
    void (*on_done)(struct call *call, struct subrequest *subrequest);
    void (*finish)(struct call *call);
    void (*destroy)(struct call *call);
};

struct call {
    const struct call_class *class;
    bool streams;
    char *model;            /* as the client should see it */
    struct json_writer out; /* the reply, or the events not yet sent */
    struct subrequest **subrequests;
    size_t n_subrequests;

    struct gateway *gateway;
    struct exchange *exchange;
    struct exchange_watcher watcher;
    struct models_wait wait;
    struct event *keep_alive;
    size_t body_size, held_bytes, subrequests_capacity;
    size_t n_submitted, n_accepted, n_done;
    bool has_started, is_paused;
};

/* Runs a call for the exchange. The call frees itself after its reply, or on a hang-up. */
void call_start(struct gateway *gateway, struct exchange *exchange, const struct call_class *class);

/* Charges `size` bytes to the memory limits. Call it before adding subrequests. False if full. */
bool call_reserve(struct call *call, struct fields *fields, size_t size);

/* The caller fills in job.request, except the model. Add preliminary subrequests first. */
struct subrequest *call_add_subrequest(struct call *call, const char *op, int index);

/*
 * Adds a `generate` subrequest for the `nth` choice of its prompt, with the fields of sampling.h.
 * `max_tokens` may be 0, or -1 for no limit.
 */
struct subrequest *call_add_generation(struct call *call, struct fields *fields, int index, int nth,
                                       int max_tokens);

/* These frame the JSON of one server-sent event. They add nothing to an unstreamed reply. */
void call_begin_event(struct call *call);
void call_end_event(struct call *call);

/* These read a finished subrequest's result: a key, the finish reason, and a usage count. */
const kvc_value *subrequest_output(const struct subrequest *subrequest, const char *key);
const char *subrequest_finish(const struct subrequest *subrequest);
int64_t subrequest_usage(const struct subrequest *subrequest, const char *key);
