#include "daemon/connection.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>

#include "base/alloc.h"
#include "daemon/ops.h"
#include "daemon/request.h"

enum { RESUME_BYTES = 16 << 10, PAUSE_BYTES = 128 << 10, STOP_READING_BYTES = 4 << 20 };

static size_t unsent(const struct connection *connection)
{
    return evbuffer_get_length(bufferevent_get_output(connection->socket));
}

static void set_congested(struct connection *connection, bool congested)
{
    if (connection->congested == congested)
        return;
    connection->congested = congested;
    list_for_each (struct request, request, &connection->requests, link)
        request_update_pause(request);
}

void connection_begin(struct writer *writer, struct recipient to, const char *event)
{
    writer_init(writer);
    if (to.id)
        writer_unsigned(writer, "id", *to.id);
    else
        writer_null(writer, "id");
    writer_string(writer, "event", event);
}

void connection_send(struct recipient to, struct writer *writer)
{
    struct error error;
    if (!to.connection) {
        writer_destroy(writer);
        return;
    }
    if (writer_finish(writer, &error) < 0)
        connection_send_error(to, -EIO, error.message);
    else if (bufferevent_write(to.connection->socket, writer->bytes.data, writer->bytes.size) < 0)
        shutdown(bufferevent_getfd(to.connection->socket), SHUT_RDWR); /* Never leave a gap. */
    writer_destroy(writer);
    if (unsent(to.connection) > PAUSE_BYTES)
        set_congested(to.connection, true);
}

static const char *error_code(int result)
{
    switch (-result) {
    case E2BIG:
        return "too_long";
    case EBUSY:
        return "busy";
    case EDQUOT:
        return "quota";
    case ENOENT:
    case ENOTDIR:
        return "not_found";
    case EACCES:
    case EPERM:
        return "denied";
    case EIO:
    case ENOMEM:
    case ENOTRECOVERABLE:
        return "internal";
    default:
        return "bad_request";
    }
}

void connection_send_error(struct recipient to, int result, const char *message)
{
    struct writer writer;
    connection_begin(&writer, to, "error");
    writer_string(&writer, "code", error_code(result));
    writer_string(&writer, "message", message);
    connection_send(to, &writer);
}

static void connection_free(struct connection *connection)
{
    connection->closing = true;
    list_for_each (struct request, request, &connection->requests, link)
        request_abandon(request);
    list_remove(&connection->link);
    server_note_connections(connection->server);
    bufferevent_free(connection->socket);
    free(connection);
}

void connection_dismiss(struct connection *connection, const char *reason)
{
    list_for_each (struct request, request, &connection->requests, link)
        connection_send_error(request_recipient(request), -EIO, reason);
    struct evbuffer *output = bufferevent_get_output(connection->socket);
    evbuffer_unfreeze(output, 1);
    while (evbuffer_write(output, bufferevent_getfd(connection->socket)) > 0)
        continue;
    connection_free(connection);
}

static void refuse_size(struct connection *connection, size_t size)
{
    struct evbuffer *input = bufferevent_get_input(connection->socket);
    char start[256];
    ssize_t n_seen = evbuffer_copyout(input, start, sizeof start);
    uint64_t id;
    bool has_id = frame_salvage_id(start, MAX(n_seen, 0), &id);

    struct error error;
    error_format(&error,
                 "a frame of %zu bytes is over the limit of %d; a frame starts with its size in 4 "
                 "big-endian bytes",
                 size, FRAME_SIZE_MAX);
    struct request *taken = has_id ? request_by_id(connection, id) : NULL;
    if (taken && taken->class->receive)
        request_spoil(taken, -E2BIG, error.message);
    else
        connection_send_error((struct recipient){connection, has_id && !taken ? &id : NULL}, -E2BIG,
                              error.message);
    connection->n_to_skip = size;
    connection->closing = !connection->greeted; /* It is not speaking this protocol. */
}

/* Handles one frame, if a whole one has come. */
static bool read_frame(struct connection *connection)
{
    struct evbuffer *input = bufferevent_get_input(connection->socket);
    size_t n_skipped = MIN(connection->n_to_skip, evbuffer_get_length(input));
    evbuffer_drain(input, n_skipped);
    connection->n_to_skip -= n_skipped;

    unsigned char header[FRAME_HEADER];
    if (evbuffer_copyout(input, header, sizeof header) < FRAME_HEADER)
        return false;
    size_t size = frame_size(header);
    if (size <= FRAME_SIZE_MAX && evbuffer_get_length(input) < FRAME_HEADER + size)
        return false;
    evbuffer_drain(input, FRAME_HEADER);
    if (size > FRAME_SIZE_MAX) {
        refuse_size(connection, size);
        return true;
    }
    char *bytes = xmalloc(size);
    evbuffer_remove(input, bytes, size);
    ops_dispatch(connection, bytes, size);
    return true;
}

static bool may_read(const struct connection *connection)
{
    return connection->n_holds == 0 && unsent(connection) < STOP_READING_BYTES;
}

static void on_readable(struct bufferevent *socket, void *context)
{
    struct connection *connection = context;
    while (!connection->closing && may_read(connection) && read_frame(connection))
        continue;
    if (connection->closing)
        connection_dismiss(connection, "");
    else if (!may_read(connection))
        bufferevent_disable(socket, EV_READ);
}

/* Frames may be waiting that have been read already. They are handled on a later turn of the loop.
 */
static void resume_reading(struct connection *connection)
{
    if (may_read(connection) && !(bufferevent_get_enabled(connection->socket) & EV_READ)) {
        bufferevent_enable(connection->socket, EV_READ);
        bufferevent_trigger(connection->socket, EV_READ, BEV_TRIG_DEFER_CALLBACKS);
    }
}

void connection_hold_input(struct connection *connection, bool hold)
{
    connection->n_holds += hold ? 1 : -1;
    if (!connection->closing)
        resume_reading(connection);
}

static void on_drained(struct bufferevent *socket, void *context)
{
    set_congested(context, false);
    resume_reading(context);
}

static void on_closed(struct bufferevent *socket, short what, void *context)
{
    connection_free(context);
}

void connection_open(struct server *server, int fd)
{
    struct bufferevent *socket = bufferevent_socket_new(server->base, fd, BEV_OPT_CLOSE_ON_FREE);
    if (!socket) {
        close(fd);
        return;
    }
    struct connection *connection = xmalloc(sizeof *connection);
    *connection = (struct connection){.server = server, .fd = fd, .socket = socket};
    list_init(&connection->requests);
    list_insert_before(&server->connections, &connection->link);
    server_note_connections(server);

    bufferevent_setcb(socket, on_readable, on_drained, on_closed, connection);
    bufferevent_setwatermark(socket, EV_WRITE, RESUME_BYTES, 0);
    bufferevent_set_max_single_write(socket, PAUSE_BYTES);
    bufferevent_enable(socket, EV_READ);
}
