/*
 * A request for generation, in no API's words: from its body, through the daemon, to its reply. An
 * API only reads fields and writes JSON. This finds the model, starts and paces a stream, and
 * cancels on a hang-up.
 *
 * A stream starts once the daemon has accepted every part and there is something to send, be it
 * only a keep-alive. Until then a failure is a plain reply with its own status.
 */
#pragma once

#include "client/gateway/core/fields.h"
#include "client/gateway/core/gateway.h"
#include "client/gateway/core/models.h"

enum { CALL_CHOICES_MAX = 128 };

/* One of a call's requests to the daemon. */
struct part {
    struct call *call;
    struct job job;
    int index;           /* for the API to use */
    bool is_preliminary; /* Those that are not wait until it is done. */
    bool is_mute;        /* It only reads its prompt: the one token that it needs is dropped. */
    bool is_accepted;
    kvc_event *done;
};

struct call_class {
    size_t size; /* of the API's struct, which starts with its struct call */
    failure_writer *write_failure;
    /* Adds the parts, and sets `streams`. */
    void (*read)(struct call *call, struct fields *fields);
    /* These three write to `out`, as events if it streams. The second may be NULL. */
    void (*on_token)(struct call *call, struct part *part, const kvc_value *token);
    void (*on_done)(struct call *call, struct part *part);
    void (*finish)(struct call *call);
    void (*destroy)(struct call *call);
};

struct call {
    const struct call_class *class;
    bool streams;
    char *model;            /* as the client should see it */
    struct json_writer out; /* the reply, or the events that are yet to be sent */
    struct part **parts;
    size_t n_parts;

    struct gateway *gateway;
    struct exchange *exchange;
    struct exchange_watcher watcher;
    struct models_wait wait;
    struct event *keep_alive;
    size_t body_size, held_bytes, parts_capacity;
    size_t n_submitted, n_accepted, n_done;
    bool has_started, is_paused;
};

void call_start(struct gateway *gateway, struct exchange *exchange, const struct call_class *class);

/* Call this first: the parts will hold about that many bytes. False if there is no room. */
bool call_reserve(struct call *call, struct fields *fields, size_t size);

/* The caller fills in its job.request, but for the model. Preliminary parts come first. */
struct part *call_add_part(struct call *call, const char *op, int index);

/*
 * A `generate` part, for the `nth` choice of its prompt, with the fields of sampling.h.
 * `max_tokens` may be 0, or -1 for no limit.
 */
struct part *call_add_generation(struct call *call, struct fields *fields, int index, int nth,
                                 int max_tokens);

/* Around the JSON of each event of a stream. They do nothing in a whole reply. */
void call_begin_event(struct call *call);
void call_end_event(struct call *call);

/* Of a part that is done: a key of its result, and a count from its usage. */
const kvc_value *part_output(const struct part *part, const char *key);
const char *part_finish(const struct part *part);
int64_t part_usage(const struct part *part, const char *key);
