/*
 * A client's connection: framing, admission and back-pressure. It knows nothing of requests, and
 * hands each frame to its hooks.
 *
 * While too much output is unread the connection is congested, which pauses its requests. With far
 * more unread, its input is not read either. Only its own libevent callbacks and connection_dismiss
 * free a connection, so sending never frees one under the caller.
 */
#pragma once

#include "common/wire/writer.h"
#include "daemon/tenants/tenant.h"

struct connection;

struct connection_hooks {
    /* Takes over `bytes`, the body of one frame. */
    void (*on_frame)(struct connection *connection, char *bytes, size_t size);
    /* A frame is too large, and will be skipped. `id` is NULL if it could not be read. */
    void (*on_frame_refused)(struct connection *connection, const uint64_t *id, int result,
                             const char *message);
    /* `congested` has changed. */
    void (*on_congestion)(struct connection *connection);
    /* The daemon is about to close the connection. What is sent now is flushed first. */
    void (*on_dismiss)(struct connection *connection, int result, const char *reason);
    /* The connection is about to be freed. This must empty `requests`. */
    void (*on_closing)(struct connection *connection);
    /* A connection has left daemon->connections. */
    void (*on_closed)(struct daemon *daemon);
};

struct connection {
    struct list link;
    struct daemon *daemon;
    const struct connection_hooks *hooks;
    struct peer peer;
    struct tenant *tenant; /* NULL if the peer is not admitted */
    struct bufferevent *socket;
    struct event *hello_timer; /* closes a connection whose hello will be refused */
    struct list requests;      /* kept by the request layer */
    size_t n_to_skip;          /* bytes left of a frame that was too large */
    size_t n_reserved;         /* of tenant->held_bytes, for a large frame that is arriving */
    int n_holds;               /* While there are any, input is not read. */
    bool is_admin;
    bool over_quota; /* of max-connections */
    bool greeted;    /* Its hello has been answered. */
    bool congested;
    bool closing; /* Setting this closes the connection once the current frame is handled. */
};

/* Who an event is for. `id` is NULL if the frame's id could not be read. `connection` is NULL if
 * nobody is listening, and the event is then dropped. */
struct recipient {
    struct connection *connection;
    const uint64_t *id;
};

/* Takes over `fd`. */
void connection_open(struct daemon *daemon, int fd, const struct connection_hooks *hooks);

/* Call after a reload. Dismisses the connection if its peer is no longer admitted. */
void connection_reapply_policy(struct connection *connection);

bool connection_is_flushed(const struct connection *connection);

/* Fails its requests with `reason`, sends what it can without waiting, and frees it. */
void connection_dismiss(struct connection *connection, int result, const char *reason);

/* Stops or resumes reading, for a request that cannot keep up with its input. Holds are counted. */
void connection_hold_input(struct connection *connection, bool hold);

/* Starts an event in `writer`, which connection_send then sends and destroys. */
void connection_begin(struct writer *writer, struct recipient to, const char *event);
void connection_send(struct recipient to, struct writer *writer);

/* Sends an `error` event, whose code follows from the negative errno `result`. */
void connection_send_error(struct recipient to, int result, const char *message);
