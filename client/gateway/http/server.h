/*
 * The HTTP server: the one home of evhttp, and of what that lacks. It bounds the connections, and
 * the time and memory that unfinished requests take, and it notices a hang-up at once.
 */
#pragma once

#include <stdbool.h>

#include "client/gateway/http/failure.h"
#include "client/gateway/http/loop.h"

enum { HTTP_BODY_MAX = 8 << 20 };

struct http;

/* A request and its reply. It is gone after the reply's end, or after `on_hangup`. */
struct exchange;

struct http_options {
    int fd; /* listening; the server takes it */
    int max_connections;
    int64_t timeout_ms;
    failure_writer *write_failure; /* for requests that reach no handler */
    void (*handle)(struct exchange *exchange, void *context);
    void *context;
};

int http_start(struct event_base *base, const struct http_options *options, struct http **out,
               struct error *error);

/* Takes no more requests, and ends the loop when the last reply has been sent. */
void http_drain(struct http *http);

/* Hangs up on whoever is left. */
void http_free(struct http *http);

/* "GET", "POST" or "". HEAD counts as GET. */
const char *exchange_method(const struct exchange *exchange);

/* Decoded, and without the query. The caller frees. */
char *exchange_path(const struct exchange *exchange);

/* NULL if there is none. */
const char *exchange_header(const struct exchange *exchange, const char *name);

void exchange_take_body(struct exchange *exchange, struct buf *out);

/* For a handler that returns before it has replied. Neither is called from an exchange_ function.
 */
struct exchange_watcher {
    void (*on_hangup)(struct exchange_watcher *watcher);
    void (*on_drained)(
        struct exchange_watcher *watcher); /* All of a stream so far has been sent. */
};
void exchange_watch(struct exchange *exchange, struct exchange_watcher *watcher);

void exchange_add_header(struct exchange *exchange, const char *name, const char *value);

/* Whole replies. */
void exchange_reply(struct exchange *exchange, int status, const char *type,
                    const struct buf *body);
void exchange_reply_json(struct exchange *exchange, const struct buf *body);
void exchange_fail(struct exchange *exchange, failure_writer *write, const struct failure *failure);

/* A reply of server-sent events. Sending returns how many bytes the client has yet to take. */
void exchange_start_stream(struct exchange *exchange);
size_t exchange_send(struct exchange *exchange, const struct buf *bytes);
void exchange_end_stream(struct exchange *exchange);
