#include "daemon/net/connection.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>

#include "common/base/alloc.h"
#include "daemon/core/timer.h"

/* Watermarks of unsent output. */
enum { RESUME_BYTES = 16 << 10, PAUSE_BYTES = 128 << 10, STOP_READING_BYTES = 4 << 20 };

/* A frame up to this size is not charged to its tenant while it arrives. */
enum { SMALL_FRAME_BYTES = 16 << 10 };

/* A rejected connection stays open so that its hello can be answered with the reason: for at most
 * REJECTED_MS, and at most REJECTED_MAX such connections at once. */
enum { REJECTED_MS = 2000, REJECTED_MAX = 256 };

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
    connection->hooks->on_congestion(connection);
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
        /* The client cannot tell that an event is missing, so close its connection. */
        shutdown(bufferevent_getfd(to.connection->socket), SHUT_RDWR);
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
    if (to.connection && to.connection->daemon->draining)
        writer_bool(&writer, "stopping", true);
    connection_send(to, &writer);
}

static bool is_rejected(const struct connection *connection)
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
    connection->hooks->on_closing(connection);
    reserve(connection, 0);
    if (is_rejected(connection))
        connection->daemon->n_rejected_connections--;
    else
        connection->tenant->n_connections--;
    timer_free(connection->hello_timer);
    free(connection->peer.groups);
    list_remove(&connection->link);
    connection->hooks->on_closed(connection->daemon);
    bufferevent_free(connection->socket);
    free(connection);
}

void connection_dismiss(struct connection *connection, int result, const char *reason)
{
    connection->hooks->on_dismiss(connection, result, reason);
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
    connection->hooks->on_frame_refused(connection, has_id ? &id : NULL, result, message);
    connection->n_to_skip = size;
    connection->closing = !connection->greeted; /* The peer speaks some other protocol. */
}

/* Checks the size of a frame that is arriving, and charges a large one to the tenant. */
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

/* Handles one frame. Returns false if no whole frame has arrived. */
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
    connection->hooks->on_frame(connection, bytes, size);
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

/* Whole frames may already be buffered. They are handled on a later iteration of the loop. */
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

static void on_hello_timeout(int fd, short what, void *context)
{
    connection_free(context);
}

void connection_open(struct daemon *daemon, int fd, const struct connection_hooks *hooks)
{
    struct connection *connection = xcalloc(1, sizeof *connection);
    if (peer_of_socket(fd, &connection->peer) < 0 ||
        !(connection->socket = bufferevent_socket_new(daemon->base, fd, BEV_OPT_CLOSE_ON_FREE))) {
        close(fd);
        free(connection->peer.groups);
        free(connection);
        return;
    }
    connection->daemon = daemon;
    list_init(&connection->requests);
    list_insert_before(&daemon->connections, &connection->link);
    connection->hooks = hooks;
    bufferevent_setcb(connection->socket, on_readable, on_drained, on_closed, connection);
    bufferevent_setwatermark(connection->socket, EV_WRITE, RESUME_BYTES, 0);
    bufferevent_set_max_single_write(connection->socket, PAUSE_BYTES);
    bufferevent_enable(connection->socket, EV_READ);

    if (policy_admits(daemon->settings, &connection->peer)) {
        struct tenant *tenant = connection->tenant = tenant_for(daemon, &connection->peer);
        connection->is_admin = policy_is_admin(daemon->settings, &connection->peer);
        connection->over_quota = tenant->n_connections >= tenant->quota.n_connections;
    }
    if (!is_rejected(connection)) {
        connection->tenant->n_connections++;
    } else if (++daemon->n_rejected_connections > REJECTED_MAX) {
        connection_free(connection);
    } else {
        connection->hello_timer = timer_new(daemon->base, on_hello_timeout, connection);
        timer_set(connection->hello_timer, REJECTED_MS);
    }
}

void connection_reapply_policy(struct connection *connection)
{
    struct daemon *daemon = connection->daemon;
    if (!policy_admits(daemon->settings, &connection->peer)) {
        connection_dismiss(connection, -EPERM, "you are no longer admitted");
    } else if (connection->tenant) {
        tenant_for(daemon, &connection->peer);
        connection->is_admin = policy_is_admin(daemon->settings, &connection->peer);
    }
}
