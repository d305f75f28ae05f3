/*
 * The HTTP server, and the only module that uses evhttp. It adds what evhttp lacks: limits on
 * connections and on the time and memory of incomplete requests, and prompt detection of hang-ups.
 */
#pragma once

#include <stdbool.h>

#include "client/gateway/http/failure.h"
#include "client/gateway/http/loop.h"

enum { HTTP_BODY_MAX = 8 << 20 };

struct http;

/* One request and its reply. It is invalid once the reply has ended or `on_hangup` has run. */
struct exchange;

struct http_options {
    int fd; /* a listening socket, which the server then owns */
    int max_connections;
    int64_t timeout_ms;
    failure_writer *write_failure; /* for requests that reach no handler */
    void (*handle)(struct exchange *exchange, void *context);
    void *context;
};

int http_start(struct event_base *base, const struct http_options *options, struct http **out,
               struct error *error);

/* Stops accepting requests, and exits the event loop after the last reply. */
void http_drain(struct http *http);

/* Closes any remaining connections. */
void http_free(struct http *http);

/* "GET", "POST" or "". HEAD counts as GET. */
const char *exchange_method(const struct exchange *exchange);

/* Decoded, and without the query. The caller frees. */
char *exchange_path(const struct exchange *exchange);

/* NULL if there is none. */
const char *exchange_header(const struct exchange *exchange, const char *name);

void exchange_take_body(struct exchange *exchange, struct buf *out);

/* Callbacks for a handler that replies asynchronously. No exchange_ function calls them. */
struct exchange_watcher {
    void (*on_hangup)(struct exchange_watcher *watcher);
    void (*on_drained)(struct exchange_watcher *watcher); /* the stream's output buffer is empty */
};
void exchange_watch(struct exchange *exchange, struct exchange_watcher *watcher);

void exchange_add_header(struct exchange *exchange, const char *name, const char *value);

/* Unstreamed replies. */
void exchange_reply(struct exchange *exchange, int status, const char *type,
                    const struct buf *body);
void exchange_reply_json(struct exchange *exchange, const struct buf *body);
void exchange_fail(struct exchange *exchange, failure_writer *write, const struct failure *failure);

/* A stream of server-sent events. exchange_send returns the bytes still buffered. */
void exchange_start_stream(struct exchange *exchange);
size_t exchange_send(struct exchange *exchange, const struct buf *bytes);
void exchange_end_stream(struct exchange *exchange);
