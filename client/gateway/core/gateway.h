/* What every route may use, and the table of routes. All of it lives on the loop's thread. */
#pragma once

#include "client/gateway/core/uplink.h"
#include "client/gateway/http/server.h"

struct gateway {
    struct event_base *base;
    struct http *http;
    struct uplink *uplink;
    struct models *models;
    char *key;
    int64_t keep_alive_ms;
    size_t held_bytes;         /* by the calls in flight */
    struct error last_warning; /* of the daemon's, so that the log does not repeat it */
};

/* Replies to the exchange, at once or later (exchange_watch). */
typedef void route_handler(struct gateway *gateway, struct exchange *exchange);
