/*
 * A request that needs a model, from its frame to its final event.
 *
 * It waits for the model, is prepared on a worker, and may then run in the engine. Answering it
 * takes it from its connection; it is freed once neither a worker nor the engine can still speak of
 * it.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/connection.h"
#include "daemon/models.h"
#include "daemon/params.h"
#include "model/input.h"

struct request;

/* What an operation does with its requests. */
struct request_class {
    enum model_need need;
    /* On a worker, if set. It may read `params` and `served`'s model and runner, and write
     * `prepared`. */
    int (*prepare)(struct request *request, struct error *error);
    /* Then on the loop: answers the request, or hands it to the engine. */
    void (*proceed)(struct request *request);
    /* Sends the final event of a request that was cut short, if `done` can say that. */
    void (*send_cut_short)(struct request *request, enum finish finish);
};

struct request {
    struct list link;              /* in its connection's */
    struct connection *connection; /* NULL once answered or abandoned */
    struct server *server;
    const struct request_class *class;
    uint64_t id, serial; /* the client's name for it; the daemon's */
    enum { REQUEST_WAITING, REQUEST_PREPARING, REQUEST_RUNNING } state;
    bool paused; /* by its client */
    struct event *timeout;
    int64_t arrival_ns;

    /* Until it runs. */
    char *bytes;
    size_t size;
    struct frame frame;
    struct params params;

    struct model_wait wait;
    struct served_model *served;
    bool reloaded;       /* Its model had changed on disk. */
    const char *warning; /* for `done`, or NULL */

    struct task task;
    atomic_bool unwanted;
    int result;
    struct error error;
    struct {
        struct encoded encoded;
        struct buf text;
    } prepared;

    /* What `done` reports of a generation. */
    struct generation {
        uint64_t seed;
        bool wants_logprobs;
        size_t n_prompt, n_truncated;
        int64_t first_token_ns;
        struct reply_text text;
        struct tokens tokens;
        float *logprobs; /* one for each token */
        size_t logprobs_capacity;
    } generation;
};

struct requests *requests_new(int limit);
void requests_free(struct requests *requests);

/* On success, takes over `bytes`, and the frame that was parsed from them. */
int request_start(struct connection *connection, uint64_t id, const struct request_class *class,
                  char *bytes, size_t size, const struct frame *frame, const struct params *params,
                  struct error *error);

struct request *request_by_serial(const struct server *server, uint64_t serial);
struct request *request_by_id(const struct connection *connection, uint64_t id);

static inline struct recipient request_recipient(const struct request *request)
{
    return (struct recipient){request->connection, &request->id};
}

/* Gives the request to the engine. Its frame goes, and `params` with it. */
void request_submit(struct request *request, struct job_spec *spec);

/* Call after the final event has been sent, or the engine's last has come. Frees the request. */
void request_end(struct request *request);

void request_cut_short(struct request *request, enum finish finish);

/* Its client has gone. */
void request_abandon(struct request *request);

/* Call when `paused`, or its connection's congestion, has changed. */
void request_update_pause(struct request *request);
