#include "daemon/request.h"

#include <assert.h>
#include <errno.h>

#include "base/alloc.h"
#include "base/clock.h"

/* Slots beyond the queue's limit, so that a daemon that is busy can still say how busy. */
enum { SPARE_SLOTS = 64 };

enum { SHORT_TEXT_BYTES = 64 << 10, HELD_BYTES_MAX = 256 << 20 };

/* A serial number is never used twice, and its remainder by the capacity is its request's slot. */
struct requests {
    int capacity, n_used;
    uint64_t next_serial;
    size_t held_bytes; /* in the frames of those that are not yet running */
    struct request *slots[];
};

struct requests *requests_new(int limit)
{
    int capacity = limit + SPARE_SLOTS;
    struct requests *requests = xcalloc(1, sizeof *requests + capacity * sizeof *requests->slots);
    requests->capacity = capacity;
    return requests;
}

void requests_free(struct requests *requests)
{
    for (int i = 0; i < requests->capacity; i++)
        if (requests->slots[i])
            request_end(requests->slots[i]);
    free(requests);
}

static struct request **slot_of(struct requests *requests, uint64_t serial)
{
    return &requests->slots[serial % requests->capacity];
}

struct request *request_by_serial(const struct server *server, uint64_t serial)
{
    struct request *request = *slot_of(server->requests, serial);
    assert(request && request->serial == serial);
    return request;
}

struct request *request_by_id(const struct connection *connection, uint64_t id)
{
    list_for_each (struct request, request, &connection->requests, link)
        if (request->id == id)
            return request;
    return NULL;
}

static size_t held_by(size_t size, const struct frame *frame)
{
    return size + frame->n_values * sizeof(msgpack_object);
}

static void drop_frame(struct request *request)
{
    request->server->requests->held_bytes -= held_by(request->size, &request->frame);
    request->size = 0;
    request->params = (struct params){0};
    frame_free(&request->frame);
    free(TAKE(request->bytes));
}

static void leave_connection(struct request *request)
{
    list_remove(&request->link);
    request->connection = NULL;
    request->unwanted = true;
    if (request->timeout)
        event_free(TAKE(request->timeout));
}

void request_end(struct request *request)
{
    struct requests *requests = request->server->requests;
    *slot_of(requests, request->serial) = NULL;
    requests->n_used--;
    leave_connection(request);
    list_remove(&request->wait.link);
    models_put(request->server->models, request->served);
    drop_frame(request);
    tokens_free(&request->prepared.encoded.tokens);
    buf_free(&request->prepared.text);
    buf_free(&request->generation.text.answer);
    buf_free(&request->generation.text.reasoning);
    tokens_free(&request->generation.tokens);
    free(request->generation.logprobs);
    free(request);
}

static void fail(struct request *request, int result, const char *message)
{
    connection_send_error(request_recipient(request), result, message);
    request_end(request);
}

static void find_model(struct request *request)
{
    CLEANUP(freep) char *name = params_model(&request->params);
    request->state = REQUEST_WAITING;
    models_get(request->server->models, name, &request->wait);
}

static void run_preparation(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, task);
    if (request->unwanted)
        return;
    CLEANUP(freep) char *name = params_model(&request->params);
    if (!request->reloaded && models_is_stale(request->served, name))
        request->result = -ESTALE;
    else
        request->result = request->class->prepare(request, &request->error);
}

static void reload(struct request *request)
{
    CLEANUP(freep) char *name = params_model(&request->params);
    models_forget(request->server->models, request->served, name);
    models_put(request->server->models, TAKE(request->served));
    request->reloaded = true;
    find_model(request);
}

static void finish_preparation(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, task);
    if (!request->connection)
        request_end(request);
    else if (request->result == -ESTALE && !request->reloaded)
        reload(request);
    else if (request->result < 0)
        fail(request, request->result, request->error.message);
    else
        request->class->proceed(request);
}

static void on_model(struct model_wait *wait, struct served_model *served, int result,
                     const struct error *error)
{
    struct request *request = CONTAINER_OF(wait, struct request, wait);
    request->served = served;
    if (served && served->model->dialect.ignores_tools && request->params.values[PARAM_TOOLS] &&
        request->params.values[PARAM_TOOLS]->via.array.size)
        request->warning = "this model's chat template ignores tools";
    if (result < 0) {
        fail(request, result, error->message);
    } else if (!request->class->prepare) {
        request->class->proceed(request);
    } else {
        request->state = REQUEST_PREPARING;
        request->task = (struct task){.run = run_preparation, .finish = finish_preparation};
        enum lane lane = request->size > SHORT_TEXT_BYTES ? LANE_LONG_TEXT : LANE_SHORT_TEXT;
        worker_add(request->server->workers[lane], &request->task);
    }
}

static void on_timeout(int fd, short what, void *context)
{
    request_cut_short(context, FINISH_TIMEOUT);
}

static int check_room(const struct requests *requests, const struct request_class *class,
                      size_t size, struct error *error)
{
    if (requests->n_used >= requests->capacity - (class->need == NEED_STARTUP ? 0 : SPARE_SLOTS))
        return error_set(error, EBUSY,
                         "the daemon already has %d requests; try again later, or raise its "
                         "--max-queue",
                         requests->n_used);
    if (requests->held_bytes + size > HELD_BYTES_MAX)
        return error_set(error, EBUSY, "%zu bytes of prompts are already waiting; try again later",
                         requests->held_bytes);
    return 0;
}

int request_start(struct connection *connection, uint64_t id, const struct request_class *class,
                  char *bytes, size_t size, const struct frame *frame, const struct params *params,
                  struct error *error)
{
    struct server *server = connection->server;
    struct requests *requests = server->requests;
    int r = check_room(requests, class, held_by(size, frame), error);
    if (r < 0)
        return r;
    while (*slot_of(requests, requests->next_serial))
        requests->next_serial++;

    struct request *request = xmalloc(sizeof *request);
    *request = (struct request){
        .connection = connection,
        .server = server,
        .class = class,
        .id = id,
        .serial = requests->next_serial++,
        .arrival_ns = clock_ns(),
        .bytes = bytes,
        .size = size,
        .frame = *frame,
        .params = *params,
        .wait = {.need = class->need, .ready = on_model},
    };
    *slot_of(requests, request->serial) = request;
    requests->n_used++;
    requests->held_bytes += held_by(size, frame);
    list_insert_before(&connection->requests, &request->link);

    struct timeval limit = server_timeval((int64_t)params_natural(params, PARAM_TIMEOUT_MS, 0));
    if (params->values[PARAM_TIMEOUT_MS] &&
        (request->timeout = evtimer_new(server->base, on_timeout, request)))
        evtimer_add(request->timeout, &limit);

    find_model(request);
    return 0;
}

static bool should_pause(const struct request *request)
{
    return request->paused || request->connection->congested;
}

void request_submit(struct request *request, struct job_spec *spec)
{
    spec->id = request->serial;
    spec->runner = request->served->runner;
    spec->arrival_ns = request->arrival_ns;
    spec->paused = should_pause(request);
    engine_submit(request->server->engine, spec);
    request->state = REQUEST_RUNNING;
    drop_frame(request);
}

void request_update_pause(struct request *request)
{
    if (request->state == REQUEST_RUNNING)
        engine_pause(request->server->engine, request->serial, should_pause(request));
}

void request_abandon(struct request *request)
{
    if (request->state == REQUEST_RUNNING)
        engine_cancel(request->server->engine, request->serial, FINISH_CANCELLED);
    if (request->state == REQUEST_WAITING)
        request_end(request);
    else
        leave_connection(request);
}

void request_cut_short(struct request *request, enum finish finish)
{
    if (request->state == REQUEST_RUNNING) {
        engine_cancel(request->server->engine, request->serial, finish);
    } else if (request->class->send_cut_short) {
        request->class->send_cut_short(request, finish);
        request_abandon(request);
    }
}
