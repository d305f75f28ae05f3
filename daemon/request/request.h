/*
 * A request that cannot be answered at once, from its frame to its final event.
 *
 * It goes from step to step on the event loop, and between steps it is in one place: waiting, on a
 * worker, or with the engine. A failure there ends it with an error. Answering it takes it from its
 * connection; it is freed once neither a worker nor the engine can still speak of it.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/models/models.h"
#include "daemon/net/connection.h"
#include "daemon/request/params.h"
#include "libkv/chat/input.h"

struct request;

typedef void request_step(struct request *request);

/* On a worker. It may use the request, but not its connection or the rest of the server. */
typedef int request_work(struct request *request, struct error *error);

/* What an operation does with its requests. Any of it may be zero. */
struct request_class {
    enum model_need need;
    request_work *prepare; /* once it has its model */
    request_step *proceed; /* after that */
    /* Sends the final event of a request that is cut short. Without it, none is. */
    void (*send_cut_short)(struct request *request, enum finish finish);

    bool is_brief;         /* It is served even when others are refused as `busy`. */
    request_step *start;   /* in place of request_find_model */
    size_t own_size;       /* of `own`, which starts zeroed */
    request_step *destroy; /* frees what `own` holds */
    /* Takes over a `data` frame with its id. */
    void (*receive)(struct request *request, char *bytes, size_t size, const struct frame *frame);
};

struct request {
    struct list link;              /* in its connection's */
    struct connection *connection; /* NULL once answered or abandoned, and for the daemon's own */
    struct list in_all;            /* in order of arrival */
    struct server *server;
    struct tenant *tenant;
    bool is_admin;
    const char *op; /* empty for the daemon's own */
    enum priority priority;
    const struct request_class *class;
    void *own;
    uint64_t id, serial; /* the client's name for it; the daemon's */
    enum { REQUEST_WAITING, REQUEST_DRAINING, REQUEST_QUEUED, REQUEST_AWAY, REQUEST_RUNNING } state;
    request_step *next;
    bool paused;    /* by its client */
    bool committed; /* Its steps go on, whatever its client does. */
    bool holds_input;
    bool paused_in_engine, cancelled_in_engine;
    struct event *pause_timer; /* Pauses are spaced out, so that no client floods the engine. */
    int64_t resumed_ns;
    size_t charged_bytes;           /* beyond its frame */
    size_t freed_bytes;             /* since the heap was last trimmed for it */
    struct served_model *restoring; /* whose users wait for it; see models_hold */
    atomic_bool unwanted;
    struct event *timeout;
    int64_t arrival_ns;
    uint64_t arrival_step;

    /* Until it runs. */
    char *bytes;
    size_t size;
    struct frame frame;
    struct params params;

    char *model_name; /* NULL for the default */
    /* A step to take, in place of failing, if there is no such model. `error` says why. */
    request_step *without_model;
    /* Reads from the store what `prepare` needs, just before it. Few of a tenant's do so at once.
     */
    request_work *load;
    struct list in_load_queue;
    bool is_loading;
    size_t text_size; /* of what `prepare` has to read */
    struct model_wait wait;
    struct served_model *served;
    bool reloaded;      /* Its model had changed on disk. */
    struct buf warning; /* for `done` */

    /* Once set, a request that fails or is cut short takes this step first, even without a client.
     * The step, or one after it, calls request_end_undone. */
    request_step *undo;
    request_step *undo_failed_job; /* becomes `undo` if the engine fails the request's job */
    struct ending {
        bool is_due;
        int result; /* or 0, for `finish` */
        struct error error;
        enum finish finish;
    } ending;

    struct task task;
    request_work *work;
    int result;
    struct error error;
    struct {
        struct encoded encoded;
        struct buf text;
        struct reply *reply;
    } prepared;

    /* What the engine has said. */
    struct generation {
        uint64_t seed;
        bool streams, wants_logprobs;
        int n_top; /* or -1, for no pieces either */
        size_t n_prompt, n_truncated;
        bool is_admitted; /* as far as its events tell */
        int64_t first_token_ns, last_token_ns;
        struct reply_text text;
        struct tokens tokens;
        float *logprobs; /* one for each token */
        size_t logprobs_capacity;
        struct job_result result;
    } generation;
    struct answer answer;
};

struct requests *requests_new(int limit);
void requests_free(struct requests *requests);
int requests_limit(const struct requests *requests);

/* Of struct request, by `in_all`. */
const struct list *requests_list(const struct requests *requests);

/* On success, takes over `bytes`, and the frame that was parsed from them. */
int request_start(struct connection *connection, uint64_t id, const char *op,
                  const struct request_class *class, char *bytes, size_t size,
                  const struct frame *frame, const struct params *params, struct error *error);

/* One of the daemon's own, whose first step is the caller's. Its failures go to the log. NULL if
 * there is no room. */
struct request *request_new_own(struct server *server, struct tenant *tenant,
                                const struct request_class *class);

struct request *request_by_serial(const struct server *server, uint64_t serial);
struct request *request_by_id(const struct connection *connection, uint64_t id);

static inline struct recipient request_recipient(const struct request *request)
{
    return (struct recipient){request->connection, &request->id};
}

static inline bool request_may_see(const struct request *request, const struct tenant *tenant)
{
    return request->is_admin || request->tenant == tenant;
}

/* Whose pages and load it is shown: its tenant's, or for an administrator NULL, which is all. */
static inline const struct account *request_view(const struct request *request)
{
    return request->is_admin ? NULL : &request->tenant->account;
}

/* Each of these ends a step. */

/* Gets `served`, and goes on to the class's `prepare` and `proceed`. */
void request_find_model(struct request *request);
void request_run(struct request *request, enum work_lane lane, request_work *work,
                 request_step *next);

/* Waits until the models of --model have been loaded. */
void request_await_startup(struct request *request, request_step *next);

/* `next` has `answer`. */
void request_send_cache_command(struct request *request, struct cache_command command,
                                request_step *next);

/* Runs the prepared tokens. The frame goes, and `params` with it. `next` has `generation`, and
 * comes even if the request was cut short or abandoned. */
void request_submit(struct request *request, struct job_spec *spec, request_step *next);

/* Waits until the client has read most of what it was sent. */
void request_drain(struct request *request, request_step *next);

/* Adds the warning, sends this `done` event and ends the request. */
void request_answer(struct request *request, struct writer *done);
void request_answer_plainly(struct request *request);
void request_fail(struct request *request, int result, const char *message);

/* Call after the final event has been sent, or the engine's last has come. Frees the request. */
void request_end(struct request *request);

/* Takes the step that waited for a worker or an errand, if it is still wanted. */
void request_resume(struct request *request);

/* Sends the final event that waited for `undo`, and ends the request. */
void request_end_undone(struct request *request);

/* Fails all of a model's requests. */
void requests_spoil(struct server *server, const struct served_model *served, int result,
                    const char *message);

void request_warn(struct request *request, const char *format, ...) PRINTF(2, 3);
void request_write_warning(const struct request *request, struct writer *done);

void request_cut_short(struct request *request, enum finish finish);

/* Fails it between steps, unless it is too late for that. */
void request_spoil(struct request *request, int result, const char *message);

/* A `send_cut_short` that says no more than `finish`. */
void request_send_finish(struct request *request, enum finish finish);

/* Its client has gone. */
void request_abandon(struct request *request);

/* Call when `paused`, or its connection's congestion, has changed. */
void request_update_pause(struct request *request);

/* Whether its connection's input is to wait for it. */
void request_hold_input(struct request *request, bool hold);
