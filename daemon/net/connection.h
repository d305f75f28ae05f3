/*
 * A client's connection: frames in, frames out, and back-pressure.
 *
 * While too much output is unread, its requests are paused; with far more, its input is not read.
 * It is freed only from its own callbacks, so no call here pulls it away from a caller.
 */
#pragma once

#include "common/wire/writer.h"
#include "daemon/server.h"

struct connection {
    struct list link;
    struct server *server;
    struct peer peer;
    struct tenant *tenant; /* NULL if the peer is not admitted */
    struct bufferevent *socket;
    struct event *patience; /* for one that will be refused */
    struct list requests;
    size_t n_to_skip;  /* bytes left of a frame that was too large */
    size_t n_reserved; /* of its tenant's bytes, for a large frame that is arriving */
    int n_holds;       /* While there are any, its input is not read. */
    bool is_admin, over_quota, greeted, congested, closing;
};

/* Who a reply is for. The id is NULL where a frame's could not be read, and the connection
 * where nobody is listening. */
struct recipient {
    struct connection *connection;
    const uint64_t *id;
};

void connection_open(struct server *server, int fd);

/* After the settings have changed. It may be dismissed. */
void connection_review(struct connection *connection);

bool connection_is_flushed(const struct connection *connection);

/* Fails its requests with `reason`, sends what it can without waiting, and frees it. */
void connection_dismiss(struct connection *connection, int result, const char *reason);

/* For a request that has more input than it can keep up with. Each hold needs its release. */
void connection_hold_input(struct connection *connection, bool hold);

/* Starts a reply, which connection_send then sends and destroys. */
void connection_begin(struct writer *writer, struct recipient to, const char *event);
void connection_send(struct recipient to, struct writer *writer);

/* Sends an `error` event, whose code follows from the negative errno `result`. */
void connection_send_error(struct recipient to, int result, const char *message);
