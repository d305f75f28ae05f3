/* The state that all routes share. It is used only on the event loop's thread. */
#pragma once

#include "client/gateway/core/upstream.h"
#include "client/gateway/http/server.h"

struct gateway {
    struct event_base *base;
    struct http *http;
    struct upstream *upstream;
    struct models *models;
    char *key;
    int64_t keep_alive_ms;
    size_t held_bytes;         /* memory charged to the calls in flight */
    struct error last_warning; /* the daemon's latest, so that the log does not repeat it */
};

/* Replies to the exchange, at once or later (exchange_watch). */
typedef void route_handler(struct gateway *gateway, struct exchange *exchange);
