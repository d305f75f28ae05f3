/*
 * evhttp 2.1 exposes a connection only once a request is complete, so each connection is tracked
 * here from the creation of its bufferevent. A connection that is not being answered has a
 * deadline, and may be evicted at a limit; this defeats slowloris clients. A connection that is
 * being answered is not read, so pipelined requests wait in the kernel's buffer.
 */
#include "client/gateway/http/server.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <string.h>
#include <sys/epoll.h>

#include "common/base/alloc.h"
#include "common/base/list.h"
#include "common/base/units.h"

#define JSON_TYPE "application/json"
#define RETRY_AFTER_S "1"

enum {
    HEADERS_MAX = 8 << 10, /* evhttp needs fifty times the size of a short header. */
    REQUEST_MAX = HEADERS_MAX + HTTP_BODY_MAX,
    PENDING_BYTES_MAX = 64 << 20, /* the total for all incomplete requests */
    STALL_TIMEOUTS = 10, /* timeouts allowed to a client that reads nothing, such as a pager */
    FLUSH_GRACE_MS = 1000,
};

struct exchange {
    struct evhttp_request *request; /* NULL between requests */
    struct exchange_watcher *watcher;
};

struct connection {
    struct list link;
    struct http *http;
    struct bufferevent *bev;
    struct evhttp_connection *evcon; /* NULL until it is adopted */
    struct event *deadline;
    size_t request_bytes; /* bytes of the next request, up to REQUEST_MAX */
    bool was_answered;
    /* True until our reply's last byte is sent. Any other output is evhttp's own error page. */
    bool is_replying;
    bool is_protected; /* The reply is to an authorised POST, so the connection is never evicted. */
    struct exchange exchange;
};

struct http {
    struct http_options options;
    struct event_base *base;
    struct evhttp *server;
    struct evhttp_bound_socket *socket; /* NULL while draining */
    /* `connections` is ordered by time spent waiting for a request, longest first. */
    struct list accepted, connections;
    int n_connections;
    size_t request_bytes;
    struct event *limit_check;
    /* A separate epoll set for hang-ups: EV_CLOSED misses a reset, and EV_READ disturbs evhttp. */
    int hangups;
    struct event *on_hangups;
};

static struct connection *connection_of(struct exchange *exchange)
{
    return CONTAINER_OF(exchange, struct connection, exchange);
}

static size_t n_unread(const struct connection *connection)
{
    return evbuffer_get_length(bufferevent_get_input(connection->bev));
}

static size_t n_unsent(const struct connection *connection)
{
    return evbuffer_get_length(bufferevent_get_output(connection->bev));
}

static bool is_being_answered(const struct connection *connection)
{
    return connection->exchange.request || connection->is_protected;
}

static void set_request_bytes(struct connection *connection, size_t size)
{
    size = MIN(size, REQUEST_MAX);
    connection->http->request_bytes += size - connection->request_bytes;
    connection->request_bytes = size;
}

static void await_request(struct connection *connection)
{
    list_remove(&connection->link);
    list_insert_before(&connection->http->connections, &connection->link);
    loop_after(connection->deadline, connection->http->options.timeout_ms);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context)
{
    struct connection *connection = context;
    if (change->n_added && !connection->request_bytes)
        await_request(connection);
    set_request_bytes(connection, connection->request_bytes + change->n_added);
    if (connection->http->request_bytes > PENDING_BYTES_MAX || n_unread(connection) > REQUEST_MAX)
        event_active(connection->http->limit_check, 0, 0);
}

static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change, void *context)
{
    struct connection *connection = context;
    if (change->n_added && !connection->is_replying)
        event_active(connection->http->limit_check, 0, 0);
}

static void on_replied(struct evhttp_request *request, void *context)
{
    struct connection *connection = context;
    connection->is_replying = connection->is_protected = false;
    if (!connection->http->socket)
        loop_after(connection->deadline, 0);
}

static struct exchange leave_exchange(struct connection *connection)
{
    struct exchange exchange = connection->exchange;
    if (exchange.watcher)
        epoll_ctl(connection->http->hangups, EPOLL_CTL_DEL, bufferevent_getfd(connection->bev),
                  NULL);
    connection->exchange = (struct exchange){0};
    return exchange;
}

static void on_close(struct evhttp_connection *evcon, void *context)
{
    struct connection *connection = context;
    struct http *http = connection->http;
    struct exchange exchange = leave_exchange(connection);
    if (exchange.watcher)
        exchange.watcher->on_hangup(exchange.watcher);
    /* After a failed write, evhttp leaves the request to us. */
    if (exchange.request && !evhttp_request_get_connection(exchange.request))
        evhttp_request_free(exchange.request);

    evbuffer_remove_cb(bufferevent_get_input(connection->bev), on_input, connection);
    evbuffer_remove_cb(bufferevent_get_output(connection->bev), on_output, connection);
    bufferevent_decref(connection->bev);
    set_request_bytes(connection, 0);
    list_remove(&connection->link);
    event_free(connection->deadline);
    free(connection);
    if (--http->n_connections == 0 && !http->socket)
        event_base_loopexit(http->base, NULL);
}

static bool is_retryable(const struct failure *failure)
{
    return failure->fault == FAULT_BUSY || failure->fault == FAULT_UNAVAILABLE;
}

/*
 * Writes an error straight to the socket, as evhttp has no request to reply to, and closes it. An
 * idle keep-alive connection gets no error, which it would mistake for its next reply.
 */
static void reject(struct connection *connection, const struct failure *failure)
{
    bool expects_reply = connection->request_bytes || !connection->was_answered;
    if (expects_reply && !connection->is_replying) {
        CLEANUP(json_writer_free) struct json_writer body = {0};
        connection->http->options.write_failure(&body, failure);
        CLEANUP(freep)
        char *reply = xasprintf("HTTP/1.1 %d Refused\r\nContent-Type: " JSON_TYPE
                                "\r\nContent-Length: %zu\r\n%sConnection: close\r\n\r\n%s",
                                failure_status(failure), body.text.size,
                                is_retryable(failure) ? "Retry-After: " RETRY_AFTER_S "\r\n" : "",
                                body.text.data);
        send(bufferevent_getfd(connection->bev), reply, strlen(reply), MSG_NOSIGNAL);
    }
    evhttp_connection_free(connection->evcon);
}

static void on_deadline(int fd, short what, void *context)
{
    struct connection *connection = context;
    const struct http *http = connection->http;
    struct failure failure;
    if (!http->socket && !connection->is_protected) {
        failure_set(&failure, FAULT_UNAVAILABLE, "the gateway is stopping");
    } else if (connection->is_protected || n_unsent(connection)) {
        await_request(connection);
        return;
    } else {
        failure_set(&failure, FAULT_TIMEOUT, "the request did not arrive within %g seconds",
                    (double)http->options.timeout_ms / 1e3);
    }
    connection->was_answered = true; /* Client pools open connections before they need them. */
    reject(connection, &failure);
}

static struct bufferevent *on_accept(struct event_base *base, void *context)
{
    struct http *http = context;
    struct connection *connection = xmalloc(sizeof *connection);
    *connection = (struct connection){
        .http = http,
        .bev = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE),
        .deadline = loop_timer(base, on_deadline, connection),
    };
    if (!connection->bev)
        abort();
    bufferevent_incref(connection->bev);
    list_insert_before(&http->accepted, &connection->link);
    http->n_connections++;
    event_active(http->limit_check, 0, 0);
    return connection->bev;
}

/* Runs before the first read. By now evhttp has made its connection the callbacks' argument. */
static void adopt(struct connection *connection)
{
    void *evcon;
    bufferevent_getcb(connection->bev, NULL, NULL, NULL, &evcon);
    if (!(connection->evcon = evcon)) {
        on_close(NULL, connection);
        return;
    }
    struct timeval stall = loop_timeval(STALL_TIMEOUTS * connection->http->options.timeout_ms);
    bufferevent_set_timeouts(connection->bev, NULL, &stall);
    evhttp_connection_set_closecb(evcon, on_close, connection);
    evbuffer_add_cb(bufferevent_get_input(connection->bev), on_input, connection);
    evbuffer_add_cb(bufferevent_get_output(connection->bev), on_output, connection);
    await_request(connection);
}

static struct connection *slowest_sender(struct http *http)
{
    list_for_each (struct connection, connection, &http->connections, link)
        if (!is_being_answered(connection) && connection->request_bytes)
            return connection;
    return NULL;
}

/* Detects evhttp's own HTML error page before it is sent, so that JSON can replace it. */
static bool has_evhttp_error(const struct connection *connection, const char *status)
{
    struct evbuffer *output = bufferevent_get_output(connection->bev);
    return !connection->is_replying &&
           evbuffer_search(output, status, strlen(status), NULL).pos >= 0;
}

/* Evicts connections with incomplete requests, so that slow clients cannot lock others out. */
static void enforce_limits(int fd, short what, void *context)
{
    struct http *http = context;
    struct failure too_large, malformed, too_many_connections, too_many_bytes;
    failure_set(&too_large, FAULT_TOO_LARGE,
                "the body is over the limit of %s, or the size of a chunk cannot be read",
                units_size(HTTP_BODY_MAX).text);
    failure_set(&malformed, FAULT_INVALID,
                "the request is not plain HTTP/1.1, or its headers are over the limit of %s",
                units_size(HEADERS_MAX).text);
    failure_set(&too_many_connections, FAULT_UNAVAILABLE,
                "the gateway has its --max-connections of %d", http->options.max_connections);
    failure_set(&too_many_bytes, FAULT_BUSY,
                "over %s of requests are arriving at once; try again later",
                units_size(PENDING_BYTES_MAX).text);

    list_for_each (struct connection, connection, &http->accepted, link)
        adopt(connection);
    list_for_each (struct connection, connection, &http->connections, link) {
        if (connection->exchange.request)
            continue;
        if (n_unread(connection) > REQUEST_MAX || has_evhttp_error(connection, " 413 "))
            reject(connection, &too_large);
        else if (has_evhttp_error(connection, " 400 ") || has_evhttp_error(connection, " 417 "))
            reject(connection, &malformed);
        else if (!connection->is_protected && http->n_connections > http->options.max_connections)
            reject(connection, &too_many_connections);
    }
    for (struct connection *it;
         http->request_bytes > PENDING_BYTES_MAX && (it = slowest_sender(http));)
        reject(it, &too_many_bytes);
}

static void on_hangups(int fd, short what, void *context)
{
    for (struct epoll_event event; epoll_wait(fd, &event, 1, 0) == 1;)
        evhttp_connection_free(((struct connection *)event.data.ptr)->evcon);
}

/*
 * Prevents request smuggling: if a proxy could see the body end elsewhere, the connection closes.
 */
static int check_framing(struct exchange *exchange, struct failure *failure)
{
    const char *transfer = exchange_header(exchange, "Transfer-Encoding");
    const char *coding = exchange_header(exchange, "Content-Encoding");
    if (transfer &&
        (strcasecmp(transfer, "chunked") != 0 || exchange_header(exchange, "Content-Length"))) {
        exchange_add_header(exchange, "Connection", "close");
        return failure_set(failure, FAULT_INVALID,
                           "a body needs either Content-Length or Transfer-Encoding: chunked");
    }
    if (coding && strcasecmp(coding, "identity") != 0)
        return failure_set(failure, FAULT_ENCODING, "send the body without Content-Encoding");
    return 0;
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct http *http = context;
    list_for_each (struct connection, connection, &http->connections, link) {
        if (connection->evcon != evhttp_request_get_connection(request))
            continue;
        struct failure failure;
        evtimer_del(connection->deadline);
        set_request_bytes(connection, n_unread(connection));
        connection->exchange.request = request;
        connection->is_replying = true;
        evhttp_request_set_on_complete_cb(request, on_replied, connection);
        if (check_framing(&connection->exchange, &failure) < 0)
            exchange_fail(&connection->exchange, http->options.write_failure, &failure);
        else
            http->options.handle(&connection->exchange, http->options.context);
        return;
    }
}

int http_start(struct event_base *base, const struct http_options *options, struct http **out,
               struct error *error)
{
    struct http *http = *out = xmalloc(sizeof *http);
    *http = (struct http){
        .options = *options,
        .base = base,
        .limit_check = loop_timer(base, enforce_limits, http),
        .hangups = epoll_create1(EPOLL_CLOEXEC),
    };
    list_init(&http->accepted);
    list_init(&http->connections);
    if (http->hangups < 0 || !(http->server = evhttp_new(base)) ||
        !(http->socket = evhttp_accept_socket_with_handle(http->server, options->fd)))
        return error_errno(error, "cannot start the server");
    http->on_hangups = loop_watch(base, http->hangups, EV_READ | EV_PERSIST, on_hangups, http);

    evhttp_set_bevcb(http->server, on_accept, http);
    evhttp_set_gencb(http->server, on_request, http);
    evhttp_set_allowed_methods(http->server, UINT16_MAX);
    evhttp_set_max_headers_size(http->server, HEADERS_MAX);
    evhttp_set_max_body_size(http->server, HTTP_BODY_MAX);
    evhttp_set_flags(http->server, EVHTTP_SERVER_LINGERING_CLOSE); /* or a reset hides the 413 */
    return 0;
}

void http_drain(struct http *http)
{
    enforce_limits(-1, 0, http);
    evhttp_del_accept_socket(http->server, TAKE(http->socket));
    list_for_each (struct connection, connection, &http->connections, link)
        if (!is_being_answered(connection))
            loop_after(connection->deadline, n_unsent(connection) ? FLUSH_GRACE_MS : 0);
    if (http->n_connections == 0)
        event_base_loopexit(http->base, NULL);
}

void http_free(struct http *http)
{
    if (!http)
        return;
    if (http->server)
        evhttp_free(http->server);
    loop_free(http->limit_check);
    loop_free(http->on_hangups);
    closep(&http->hangups);
    free(http);
}

const char *exchange_method(const struct exchange *exchange)
{
    enum evhttp_cmd_type method = evhttp_request_get_command(exchange->request);
    return method & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD) ? "GET"
           : method == EVHTTP_REQ_POST                 ? "POST"
                                                       : "";
}

char *exchange_path(const struct exchange *exchange)
{
    const char *raw = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(exchange->request)) ?: "";
    size_t size;
    CLEANUP(freep) char *path = evhttp_uridecode(raw, false, &size);
    return path && strlen(path) == size ? TAKE(path) : xstrdup(raw);
}

const char *exchange_header(const struct exchange *exchange, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(exchange->request), name);
}

void exchange_take_body(struct exchange *exchange, struct buf *out)
{
    struct evbuffer *body = evhttp_request_get_input_buffer(exchange->request);
    size_t size = evbuffer_get_length(body);
    evbuffer_remove(body, buf_extend(out, size), size);
}

void exchange_watch(struct exchange *exchange, struct exchange_watcher *watcher)
{
    struct connection *connection = connection_of(exchange);
    exchange->watcher = watcher;
    connection->is_protected = evhttp_request_get_command(exchange->request) == EVHTTP_REQ_POST;
    evbuffer_drain(evhttp_request_get_input_buffer(exchange->request), HTTP_BODY_MAX);
    epoll_ctl(connection->http->hangups, EPOLL_CTL_ADD, bufferevent_getfd(connection->bev),
              &(struct epoll_event){EPOLLRDHUP, {.ptr = connection}});
}

void exchange_add_header(struct exchange *exchange, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(exchange->request), name, value);
}

/* Ends the exchange, and returns its request so that the caller can send the last bytes. */
static struct evhttp_request *end_exchange(struct exchange *exchange)
{
    struct connection *connection = connection_of(exchange);
    if (!connection->http->socket)
        exchange_add_header(exchange, "Connection", "close");
    connection->was_answered = true;
    await_request(connection);
    return leave_exchange(connection).request;
}

void exchange_reply(struct exchange *exchange, int status, const char *type, const struct buf *body)
{
    exchange_add_header(exchange, "Content-Type", type);
    struct evhttp_request *request = end_exchange(exchange);
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(request), buf_string(body), body->size);
    evhttp_send_reply(request, status, NULL, NULL);
    bufferevent_disable(connection_of(exchange)->bev, EV_READ);
}

void exchange_reply_json(struct exchange *exchange, const struct buf *body)
{
    exchange_reply(exchange, HTTP_OK, JSON_TYPE, body);
}

void exchange_fail(struct exchange *exchange, failure_writer *write, const struct failure *failure)
{
    CLEANUP(json_writer_free) struct json_writer body = {0};
    write(&body, failure);
    if (failure->fault == FAULT_NO_KEY)
        exchange_add_header(exchange, "WWW-Authenticate", "Bearer");
    if (is_retryable(failure))
        exchange_add_header(exchange, "Retry-After", RETRY_AFTER_S);
    exchange_reply(exchange, failure_status(failure), JSON_TYPE, &body.text);
}

void exchange_start_stream(struct exchange *exchange)
{
    /* In HTTP/1.0 only closing can end a stream, and evhttp would promise a length of 0. */
    if (strcasecmp(exchange_header(exchange, "Connection") ?: "", "close") != 0)
        evhttp_remove_header(evhttp_request_get_input_headers(exchange->request), "Connection");
    exchange_add_header(exchange, "Content-Type", "text/event-stream");
    exchange_add_header(exchange, "Cache-Control", "no-cache");
    exchange_add_header(exchange, "X-Accel-Buffering", "no");
    evhttp_send_reply_start(exchange->request, HTTP_OK, NULL);
}

static void on_drained(struct evhttp_connection *evcon, void *context)
{
    struct exchange *exchange = context;
    if (exchange->watcher)
        exchange->watcher->on_drained(exchange->watcher);
}

size_t exchange_send(struct exchange *exchange, const struct buf *bytes)
{
    struct connection *connection = connection_of(exchange);
    struct evbuffer *chunk = evhttp_request_get_output_buffer(exchange->request);
    evbuffer_add(chunk, buf_string(bytes), bytes->size);
    evhttp_send_reply_chunk_with_cb(exchange->request, chunk, on_drained, exchange);
    bufferevent_disable(connection->bev, EV_READ);
    return n_unsent(connection);
}

void exchange_end_stream(struct exchange *exchange)
{
    evhttp_send_reply_end(end_exchange(exchange));
}
