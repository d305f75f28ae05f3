/* What every route may use, and the table of routes. All of it lives on the loop's thread. */
#pragma once

#include "client/gateway/http.h"
#include "client/gateway/uplink.h"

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

/* Checks the key, and passes the request to its route. The context is the gateway. */
void gateway_route(struct exchange *exchange, void *context);

typedef void route_handler(struct gateway *gateway, struct exchange *exchange);

route_handler openai_chat, openai_completions, openai_models;
route_handler llama_infill;
route_handler monitor_health, monitor_metrics;

failure_writer openai_write_failure, llama_write_failure;
