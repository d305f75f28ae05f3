/* The connection: buffered I/O on a non-blocking socket, and the blocking calls built on it. */
#include "client/lib/kvclient.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>

#include "client/lib/event.h"
#include "client/lib/request.h"
#include "common/base/clock.h"
#include "common/wire/address.h"

enum { READ_BYTES = 64 << 10, UNSENT_DATA_MAX = 1 << 20, HANDSHAKES_MAX = 3 };

/* A byte FIFO. The bytes before `start` are consumed. */
struct queue {
    msgpack_sbuffer bytes;
    size_t start;
};

struct kvc_client {
    int fd;
    int64_t last_id;
    struct queue input, output;
    struct list events;
    kvc_event *greeting;
    int timeout_ms;      /* or 0 */
    int64_t n_in_flight; /* the caller's unfinished requests */
    int64_t waiting_ns;  /* the time of the last activity, or of the last ping */
    int64_t ping_id;     /* the unanswered ping's id, or 0 */
    int broken;          /* a negative errno once the connection is unusable; see fatal_error */
    struct error fatal_error, error;
};

static size_t queue_size(const struct queue *queue)
{
    return queue->bytes.size - queue->start;
}

static int queue_add(struct queue *queue, const char *bytes, size_t size, struct error *error)
{
    if (queue->start > 0 && queue->start >= queue_size(queue)) {
        memmove(queue->bytes.data, queue->bytes.data + queue->start, queue_size(queue));
        queue->bytes.size -= queue->start;
        queue->start = 0;
    }
    if (msgpack_sbuffer_write(&queue->bytes, bytes, size) < 0)
        return error_set(error, ENOMEM, "out of memory for the connection");
    return 0;
}

static void disconnect(kvc_client *client)
{
    closep(&client->fd);
    list_for_each (kvc_event, event, &client->events, link)
        kvc_event_free(event);
    list_init(&client->events);
    kvc_event_free(TAKE(client->greeting));
    msgpack_sbuffer_destroy(&client->input.bytes);
    msgpack_sbuffer_destroy(&client->output.bytes);
    client->input = client->output = (struct queue){0};
    client->fd = -1;
    client->n_in_flight = client->ping_id = 0;
    client->broken = error_set(&client->fatal_error, ENOTCONN, "not connected to a daemon");
}

kvc_client *kvc_new(void)
{
    kvc_client *client = calloc(1, sizeof *client);
    if (client) {
        client->fd = -1;
        list_init(&client->events);
        disconnect(client);
    }
    return client;
}

void kvc_free(kvc_client *client)
{
    if (client)
        disconnect(client);
    free(client);
}

const char *kvc_error(const kvc_client *client)
{
    return client ? client->error.message : "out of memory for a client";
}

const kvc_value *kvc_greeting(const kvc_client *client)
{
    return kvc_event_value(client->greeting);
}

int kvc_fd(const kvc_client *client)
{
    return client->fd;
}

short kvc_poll_events(const kvc_client *client)
{
    return queue_size(&client->output) ? POLLIN | POLLOUT : POLLIN;
}

void kvc_set_timeout(kvc_client *client, int timeout_ms)
{
    if (client)
        client->timeout_ms = MAX(timeout_ms, 0);
}

/* A ping is sent halfway through the timeout. None can be sent until `hello` is answered. */
int kvc_poll_timeout(const kvc_client *client)
{
    if (!client->timeout_ms || !client->n_in_flight || client->broken)
        return -1;
    int64_t period_ns = (int64_t)client->timeout_ms * NS_PER_MS / (client->greeting ? 2 : 1);
    int64_t left_ns = client->waiting_ns + period_ns - clock_ns();
    return left_ns > 0 ? (int)DIV_UP(left_ns, NS_PER_MS) : 0;
}

static int report_fatal_error(kvc_client *client)
{
    if (client->broken)
        client->error = client->fatal_error;
    return client->broken;
}

/* Write errors are ignored: the next read reports them, after the daemon's last events. */
static void write_some(kvc_client *client)
{
    struct queue *output = &client->output;
    while (queue_size(output) > 0) {
        ssize_t size =
            send(client->fd, output->bytes.data + output->start, queue_size(output), MSG_NOSIGNAL);
        if (size < 0)
            break;
        output->start += size;
    }
}

static int take_frames(kvc_client *client, struct error *error)
{
    struct queue *input = &client->input;
    while (queue_size(input) >= FRAME_HEADER) {
        const char *frame = input->bytes.data + input->start;
        size_t size = frame_size((const unsigned char *)frame);
        if (size > FRAME_SIZE_MAX)
            return error_set(error, EPROTO, "the socket does not speak kvserved's protocol");
        if (queue_size(input) < FRAME_HEADER + size)
            break;
        kvc_event *event;
        int r = event_parse(frame + FRAME_HEADER, size, &event, error);
        if (r < 0)
            return r;
        input->start += FRAME_HEADER + size;
        if (client->ping_id && kvc_event_id(event) == client->ping_id) {
            client->ping_id = 0;
            kvc_event_free(event);
            continue;
        }
        client->n_in_flight -=
            client->n_in_flight && kvc_event_id(event) && kvc_event_is_final(event);
        list_insert_before(&client->events, &event->link);
    }
    return 0;
}

static int read_some(kvc_client *client, struct error *error)
{
    char bytes[READ_BYTES];
    ssize_t size = recv(client->fd, bytes, sizeof bytes, 0);
    if (size == 0 || (size < 0 && errno == ECONNRESET))
        return error_set(error, ECONNRESET, "the daemon closed the connection");
    if (size < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : error_errno(error, "cannot read the socket");
    client->waiting_ns = clock_ns();
    int r = queue_add(&client->input, bytes, size, error);
    return r < 0 ? r : take_frames(client, error);
}

static int send_frame(kvc_client *client, int64_t id, kvc_request *request)
{
    const char *bytes;
    size_t size;
    int r;
    if ((r = report_fatal_error(client)) < 0 ||
        (r = request_finish_frame(request, id, &bytes, &size, &client->error)) < 0 ||
        (r = queue_add(&client->output, bytes, size, &client->error)) < 0)
        return r;
    write_some(client);
    return 0;
}

static int fail_unresponsive(struct error *error)
{
    return error_set(error, ETIMEDOUT,
                     "timed out: the daemon does not answer; if it was stopped by a signal, "
                     "continue it with kill -CONT");
}

/*
 * A busy daemon can be silent for a long time, but its event loop answers any `cancel` at once, so
 * a `cancel` serves as the ping. On a timeout the socket is shut down, which cancels the requests
 * if the daemon resumes.
 */
static int ping_or_time_out(kvc_client *client, struct error *error)
{
    if (client->ping_id || !client->greeting) {
        shutdown(client->fd, SHUT_RDWR);
        return fail_unresponsive(error);
    }
    kvc_request *ping = kvc_request_new("cancel");
    kvc_request_add_int(ping, "target", 0);
    client->ping_id = ++client->last_id;
    client->waiting_ns = clock_ns();
    int r = send_frame(client, client->ping_id, ping);
    kvc_request_free(ping);
    *error = client->error;
    return r;
}

int kvc_process(kvc_client *client)
{
    if (!client->broken) {
        size_t n_unsent = queue_size(&client->output);
        write_some(client);
        if (queue_size(&client->output) < n_unsent) /* The daemon has read some. */
            client->waiting_ns = clock_ns();
        client->broken = read_some(client, &client->fatal_error);
    }
    if (kvc_poll_timeout(client) == 0)
        client->broken = ping_or_time_out(client, &client->fatal_error);
    return list_empty(&client->events) ? report_fatal_error(client) : 0;
}

int64_t kvc_send(kvc_client *client, kvc_request *request)
{
    int r = send_frame(client, client->last_id + 1, request);
    if (r < 0)
        return r;
    if (client->n_in_flight++ == 0)
        client->waiting_ns = clock_ns();
    return ++client->last_id;
}

static bool is_full(const kvc_client *client)
{
    return !client->broken && queue_size(&client->output) >= UNSENT_DATA_MAX;
}

int kvc_send_data(kvc_client *client, int64_t id, kvc_request *data)
{
    if (is_full(client))
        return error_set(&client->error, EAGAIN, "the daemon has yet to read earlier data");
    return send_frame(client, id, data);
}

/* Dequeues the first event of request `id`, or of any request if `id` is 0. */
static int take_event(kvc_client *client, int64_t id, kvc_event **out)
{
    list_for_each (kvc_event, event, &client->events, link) {
        if (!id || kvc_event_id(event) == id) {
            list_remove(&event->link);
            *out = event;
            return 1;
        }
    }
    *out = NULL;
    return report_fatal_error(client);
}

int kvc_next_event(kvc_client *client, kvc_event **event)
{
    return take_event(client, 0, event);
}

static int poll_and_process(kvc_client *client, int timeout_ms)
{
    int due_ms = kvc_poll_timeout(client);
    if (due_ms >= 0 && (timeout_ms < 0 || due_ms < timeout_ms))
        timeout_ms = due_ms;
    if (poll(&(struct pollfd){client->fd, kvc_poll_events(client), 0}, 1, timeout_ms) < 0 &&
        errno != EINTR)
        return error_errno(&client->error, "cannot poll the socket");
    kvc_process(client);
    return 0;
}

static int wait_for(kvc_client *client, int64_t id, int timeout_ms, kvc_event **event)
{
    int64_t deadline = clock_ns() + (int64_t)timeout_ms * NS_PER_MS;
    int r = take_event(client, id, event);
    for (bool late = false; r == 0 && !late; r = take_event(client, id, event)) {
        int left = timeout_ms < 0 ? -1 : (int)MAX(DIV_UP(deadline - clock_ns(), NS_PER_MS), 0);
        if ((r = poll_and_process(client, left)) < 0)
            return r;
        late = left == 0;
    }
    return r;
}

int kvc_wait_event(kvc_client *client, int timeout_ms, kvc_event **event)
{
    return wait_for(client, 0, timeout_ms, event);
}

static int cancel(kvc_client *client, int64_t id)
{
    kvc_request *request = kvc_request_new("cancel");
    kvc_request_add_int(request, "target", id);
    int r = kvc_call(client, request, NULL, NULL, NULL);
    kvc_request_free(request);
    return r;
}

/* Waits for the final event of request `id`. A negative `id` is the error from sending it. */
static int finish(kvc_client *client, int64_t id, kvc_callback *callback, void *context,
                  kvc_event **last)
{
    kvc_event *event = NULL;
    int r = id < 0 ? (int)id : 0;
    while (r >= 0 && (r = wait_for(client, id, -1, &event)) > 0 && !kvc_event_is_final(event)) {
        if (callback && callback(event, context) != 0) {
            callback = NULL;
            r = cancel(client, id);
        }
        kvc_event_free(TAKE(event));
    }
    if (event && strcmp(kvc_event_name(event), "error") == 0)
        r = error_set(&client->error, EREMOTEIO, "%s",
                      kvc_value_string(kvc_value_get(kvc_event_value(event), "message")) ?: "");
    if (last)
        *last = event;
    else
        kvc_event_free(event);
    return MIN(r, 0);
}

int kvc_call(kvc_client *client, kvc_request *request, kvc_callback *callback, void *context,
             kvc_event **last)
{
    return finish(client, kvc_send(client, request), callback, context, last);
}

static bool has_ended(kvc_client *client, int64_t id)
{
    list_for_each (kvc_event, event, &client->events, link)
        if (kvc_event_id(event) == id && kvc_event_is_final(event))
            return true;
    return client->broken;
}

/* Returns 1 while there is more to send, and 0 after the last frame or the request's early end. */
static int send_next_data(kvc_client *client, int64_t id, kvc_source *source, void *context)
{
    int r = poll_and_process(client, is_full(client) ? -1 : 0);
    if (r < 0 || has_ended(client, id))
        return r;
    if (is_full(client))
        return 1;

    kvc_request *data = kvc_request_new("data");
    int more = source(data, context);
    if (more == 0)
        kvc_request_add_bool(data, "last", true);
    r = more < 0 ? error_set(&client->error, -more, "the source of the data failed")
                 : send_frame(client, id, data);
    kvc_request_free(data);
    return r < 0 ? r : more;
}

int kvc_call_with_data(kvc_client *client, kvc_request *request, kvc_source *source, void *context,
                       kvc_event **last)
{
    int64_t id = kvc_send(client, request);
    int r = id > 0;
    while (r > 0)
        r = send_next_data(client, id, source, context);
    if (r == 0)
        return finish(client, id, NULL, NULL, last);

    struct error cause = client->error;
    if (cancel(client, id) >= 0)
        finish(client, id, NULL, NULL, NULL);
    client->error = cause;
    return finish(client, r, NULL, NULL, last);
}

static int handshake(kvc_client *client, const struct sockaddr_un *address)
{
    client->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    /* connect waits while the backlog is full. */
    struct timeval limit = {client->timeout_ms / 1000, client->timeout_ms % 1000 * 1000L};
    int r = client->fd;
    if (r >= 0)
        r = setsockopt(client->fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (r >= 0)
        r = TEMP_FAILURE_RETRY(
            connect(client->fd, (const struct sockaddr *)address, sizeof *address));
    if (r < 0 && errno == EAGAIN)
        return fail_unresponsive(&client->error);
    if (r < 0 || fcntl(client->fd, F_SETFL, O_NONBLOCK) < 0)
        return error_errno(&client->error, "cannot reach kvserved at %s", address->sun_path);
    client->broken = 0;

    kvc_request *hello = kvc_request_new("hello");
    kvc_request_add_int(hello, "version", WIRE_VERSION);
    r = kvc_call(client, hello, NULL, NULL, &client->greeting);
    kvc_request_free(hello);
    return r;
}

/* Retries if an exiting daemon hangs up: under socket activation, its successor will answer. */
static int connect_to(kvc_client *client, const struct sockaddr_un *address)
{
    int r = -ECONNRESET;
    for (int i = 0; i < HANDSHAKES_MAX && r == -ECONNRESET; i++)
        if ((r = handshake(client, address)) < 0)
            disconnect(client);
    return r;
}

int kvc_connect(kvc_client *client, const char *path)
{
    if (!client)
        return -ENOMEM;
    disconnect(client);
    const char *variable = secure_getenv(ADDRESS_VARIABLE);
    path = path ?: variable && *variable ? variable : NULL;

    struct sockaddr_un address;
    int r = path ? address_from_path(path, &address, &client->error)
                 : address_of_user(&address, &client->error);
    if (r >= 0)
        r = connect_to(client, &address);
    if (r >= 0 || r == -ETIMEDOUT || path)
        return r;

    struct sockaddr_un system[ADDRESS_SYSTEM_MAX];
    for (int i = 0, n = address_of_system(system); i < n && r < 0 && r != -ETIMEDOUT; i++)
        r = connect_to(client, &system[i]);
    return r;
}
