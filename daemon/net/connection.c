#include "daemon/net/connection.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>

#include "common/base/alloc.h"
#include "daemon/request/dispatch.h"
#include "daemon/request/request.h"

enum { RESUME_BYTES = 16 << 10, PAUSE_BYTES = 128 << 10, STOP_READING_BYTES = 4 << 20 };

/* A frame up to this size is not counted while it arrives. */
enum { SMALL_FRAME_BYTES = 16 << 10 };

/* One that will be refused has this long to say hello, and there may be only so many. */
enum { STRANGER_S = 2, STRANGERS_MAX = 256 };

static size_t unsent(const struct connection *connection)
{
    return evbuffer_get_length(bufferevent_get_output(connection->socket));
}

bool connection_is_flushed(const struct connection *connection)
{
    return unsent(connection) == 0;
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

static enum error_code code_of(int result)
{
    switch (-result) {
    case E2BIG:
        return CODE_TOO_LONG;
    case EBUSY:
        return CODE_BUSY;
    case EDQUOT:
        return CODE_QUOTA;
    case ENOENT:
    case ENOTDIR:
        return CODE_NOT_FOUND;
    case EACCES:
    case EPERM:
        return CODE_DENIED;
    case EIO:
    case ENOMEM:
    case ENOTRECOVERABLE:
        return CODE_INTERNAL;
    default:
        return CODE_BAD_REQUEST;
    }
}

void connection_send_error(struct recipient to, int result, const char *message)
{
    static const char *const codes[] = {CODE_NAMES};
    if (to.connection && to.connection->tenant)
        to.connection->tenant->metrics.n_errors[code_of(result)]++;
    struct writer writer;
    connection_begin(&writer, to, "error");
    writer_string(&writer, "code", codes[code_of(result)]);
    writer_string(&writer, "message", message);
    if (to.connection && to.connection->server->draining)
        writer_bool(&writer, "stopping", true);
    connection_send(to, &writer);
}

static bool is_stranger(const struct connection *connection)
{
    return !connection->tenant || connection->over_quota;
}

static void reserve(struct connection *connection, size_t size)
{
    if (size != connection->n_reserved)
        connection->tenant->held_bytes += size - connection->n_reserved;
    connection->n_reserved = size;
}

static void connection_free(struct connection *connection)
{
    connection->closing = true;
    list_for_each (struct request, request, &connection->requests, link)
        request_abandon(request);
    reserve(connection, 0);
    if (is_stranger(connection))
        connection->server->n_strangers--;
    else
        connection->tenant->n_connections--;
    if (connection->patience)
        event_free(connection->patience);
    free(connection->peer.groups);
    list_remove(&connection->link);
    server_note_connections(connection->server);
    bufferevent_free(connection->socket);
    free(connection);
}

void connection_dismiss(struct connection *connection, int result, const char *reason)
{
    list_for_each (struct request, request, &connection->requests, link)
        connection_send_error(request_recipient(request), result, reason);
    struct evbuffer *output = bufferevent_get_output(connection->socket);
    evbuffer_unfreeze(output, 1);
    while (evbuffer_write(output, bufferevent_getfd(connection->socket)) > 0)
        continue;
    connection_free(connection);
}

static void refuse_frame(struct connection *connection, size_t size, int result,
                         const char *message)
{
    struct evbuffer *input = bufferevent_get_input(connection->socket);
    char start[256];
    ssize_t n_seen = evbuffer_copyout(input, start, sizeof start);
    uint64_t id;
    bool has_id = frame_salvage_id(start, MAX(n_seen, 0), &id);

    struct request *taken = has_id ? request_by_id(connection, id) : NULL;
    if (taken && taken->class->receive)
        request_spoil(taken, result, message);
    else
        connection_send_error((struct recipient){connection, has_id && !taken ? &id : NULL}, result,
                              message);
    connection->n_to_skip = size;
    connection->closing = !connection->greeted; /* It is not speaking this protocol. */
}

/* Sets aside room for a frame that is arriving. */
static int check_size(struct connection *connection, size_t size, struct error *error)
{
    if (size > FRAME_SIZE_MAX || (size > SMALL_FRAME_BYTES && !connection->greeted))
        return error_set(error, E2BIG,
                         "a frame of %zu bytes is over the limit of %d; a frame starts with its "
                         "size in 4 big-endian bytes",
                         size, connection->greeted ? FRAME_SIZE_MAX : SMALL_FRAME_BYTES);
    if (size <= SMALL_FRAME_BYTES || connection->n_reserved)
        return 0;
    int r = tenant_check_bytes(connection->tenant, size, error);
    reserve(connection, r < 0 ? 0 : size);
    return r;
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
    struct error error;
    int r = check_size(connection, size, &error);
    if (r >= 0 && evbuffer_get_length(input) < FRAME_HEADER + size)
        return false;
    evbuffer_drain(input, FRAME_HEADER);
    if (r < 0) {
        refuse_frame(connection, size, r, error.message);
        return true;
    }
    reserve(connection, 0);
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
        connection_dismiss(connection, -EIO, "");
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

static void on_stranger_tired(int fd, short what, void *context)
{
    connection_free(context);
}

void connection_open(struct server *server, int fd)
{
    struct connection *connection = xcalloc(1, sizeof *connection);
    if (peer_of_socket(fd, &connection->peer) < 0 ||
        !(connection->socket = bufferevent_socket_new(server->base, fd, BEV_OPT_CLOSE_ON_FREE))) {
        close(fd);
        free(connection->peer.groups);
        free(connection);
        return;
    }
    connection->server = server;
    list_init(&connection->requests);
    list_insert_before(&server->connections, &connection->link);
    server_note_connections(server);
    bufferevent_setcb(connection->socket, on_readable, on_drained, on_closed, connection);
    bufferevent_setwatermark(connection->socket, EV_WRITE, RESUME_BYTES, 0);
    bufferevent_set_max_single_write(connection->socket, PAUSE_BYTES);
    bufferevent_enable(connection->socket, EV_READ);

    if (policy_admits(server->settings, &connection->peer)) {
        struct tenant *tenant = connection->tenant = tenant_for(server, &connection->peer);
        connection->is_admin = policy_is_admin(server->settings, &connection->peer);
        connection->over_quota = tenant->n_connections >= tenant->quota.n_connections;
    }
    if (!is_stranger(connection))
        connection->tenant->n_connections++;
    else if (++server->n_strangers > STRANGERS_MAX ||
             !(connection->patience = evtimer_new(server->base, on_stranger_tired, connection)) ||
             event_add(connection->patience, &(struct timeval){STRANGER_S, 0}) < 0)
        connection_free(connection);
}

void connection_review(struct connection *connection)
{
    struct server *server = connection->server;
    if (!policy_admits(server->settings, &connection->peer)) {
        connection_dismiss(connection, -EPERM, "you are no longer admitted");
    } else if (connection->tenant) {
        tenant_for(server, &connection->peer);
        connection->is_admin = policy_is_admin(server->settings, &connection->peer);
    }
}
