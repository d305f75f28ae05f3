#include "daemon/request/request.h"

#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "daemon/core/log.h"
#include "daemon/request/charge.h"
#include "libkv/session/store.h"

/* Slots beyond the queue's limit, so that a daemon that is busy can still say how busy. */
enum { SPARE_SLOTS = 64 };

/* And beyond those, for the daemon's own. */
enum { OWN_SLOTS = 4096 };

enum { SHORT_TEXT_BYTES = 64 << 10 };

enum { PAUSE_SPACING_MS = 20 };

/* After a crowd of this many has gone, the heap that it needed goes back to the system. */
enum { CROWD_REQUESTS = 32 };

/* It also goes back after a request that has freed this much. */
enum { TRIM_BYTES = 4 << 20 };

/* The most transcripts that a tenant has loaded and not yet rendered. Its other requests wait. */
enum { LOADING_MAX = 4 };

/* A serial number is never used twice, and its remainder by the capacity is its request's slot. */
struct requests {
    int capacity, n_used, n_own; /* The daemon's own count towards no limit. */
    bool needs_trim;
    uint64_t next_serial;
    struct list all;
    struct request *slots[];
};

struct requests *requests_new(int limit)
{
    int capacity = limit + SPARE_SLOTS + OWN_SLOTS;
    struct requests *requests = xcalloc(1, sizeof *requests + capacity * sizeof *requests->slots);
    requests->capacity = capacity;
    requests->next_serial = 1; /* To the engine, 0 is nobody. */
    list_init(&requests->all);
    return requests;
}

int requests_limit(const struct requests *requests)
{
    return requests->capacity - SPARE_SLOTS - OWN_SLOTS;
}

const struct list *requests_list(const struct requests *requests)
{
    return &requests->all;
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
    request->tenant->held_bytes -= held_by(request->size, &request->frame);
    request->size = 0;
    request->params = (struct params){0};
    frame_free(&request->frame);
    free(TAKE(request->bytes));
}

void request_hold_input(struct request *request, bool hold)
{
    if (request->connection && request->holds_input != hold)
        connection_hold_input(request->connection, request->holds_input = hold);
}

static void leave_connection(struct request *request)
{
    request_hold_input(request, false);
    list_remove(&request->link);
    request->connection = NULL;
    request->unwanted = true;
    if (request->timeout)
        event_free(TAKE(request->timeout));
}

static request_step start_preparing;

static void start_next_load(struct tenant *tenant)
{
    struct request *request = list_first(&tenant->load_queue, struct request, in_load_queue);
    if (!request || tenant->n_loading == LOADING_MAX || request->server->stopping)
        return;
    list_remove(&request->in_load_queue);
    tenant->n_loading++;
    request->is_loading = true;
    request_run(request, LANE_STORE, request->load, start_preparing);
}

static void stop_loading(struct request *request)
{
    list_remove(&request->in_load_queue);
    if (!request->is_loading)
        return;
    request->is_loading = false;
    request->tenant->n_loading--;
    start_next_load(request->tenant);
}

void request_end(struct request *request)
{
    struct requests *requests = request->server->requests;
    *slot_of(requests, request->serial) = NULL;
    requests->n_used--;
    requests->n_own -= !*request->op;
    request->tenant->n_requests -= *request->op != 0;
    list_remove(&request->in_all);
    leave_connection(request);
    list_remove(&request->wait.link);
    if (request->class->destroy)
        request->class->destroy(request);
    models_release(request->server->models, request->restoring);
    models_put(request->server->models, request->served);
    drop_frame(request);
    request_refund(request, request->charged_bytes);
    requests->needs_trim |= request->freed_bytes >= TRIM_BYTES;
    stop_loading(request);
    if (request->pause_timer)
        event_free(request->pause_timer);
    tokens_free(&request->prepared.encoded.tokens);
    buf_free(&request->prepared.text);
    reply_free(request->prepared.reply);
    reply_text_free(&request->generation.text);
    tokens_free(&request->generation.tokens);
    free(request->generation.logprobs);
    keys_free(&request->generation.result.keys);
    free(request->generation.result.explanation);
    buf_free(&request->answer.record);
    buf_free(&request->warning);
    free(request->model_name);
    free(request->own);
    free(request);
    if (requests->n_used == 0 && requests->needs_trim) {
        requests->needs_trim = false;
        malloc_trim(0);
    }
}

/* Returns false if the request has nothing to undo, and so can end now. */
static bool undo_first(struct request *request, int result, const char *message, enum finish finish)
{
    if (!request->undo || request->server->stopping)
        return false;
    if (!request->ending.is_due) {
        request->ending = (struct ending){.is_due = true, .result = result, .finish = finish};
        error_format(&request->ending.error, "%s", message);
    }
    request->committed = true;
    if (request->state != REQUEST_AWAY)
        TAKE(request->undo)(request);
    return true;
}

void request_end_undone(struct request *request)
{
    const struct ending *ending = &request->ending;
    if (ending->result < 0)
        connection_send_error(request_recipient(request), ending->result, ending->error.message);
    else
        request->class->send_cut_short(request, ending->finish);
    request_end(request);
}

void request_fail(struct request *request, int result, const char *message)
{
    request->state = REQUEST_WAITING;
    if (undo_first(request, result, message, FINISH_CANCELLED))
        return;
    if (!request->connection && !request->unwanted)
        log_error("a pin of uid %u could not be kept%s%s", request->tenant->uid,
                  request->server->options->shared ? "" : ": ",
                  request->server->options->shared ? "" : message);
    connection_send_error(request_recipient(request), result, message);
    request_end(request);
}

void request_warn(struct request *request, const char *format, ...)
{
    char line[2 * sizeof(struct error)];
    struct error valid;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    error_format(&valid, "%s", line);
    if (!strstr(buf_string(&request->warning), valid.message))
        buf_printf(&request->warning, "%s%s", request->warning.size ? "; " : "", valid.message);
}

void request_write_warning(const struct request *request, struct writer *done)
{
    if (request->warning.size)
        writer_string(done, "warning", request->warning.data);
}

void request_answer(struct request *request, struct writer *done)
{
    request_write_warning(request, done);
    connection_send(request_recipient(request), done);
    request_end(request);
}

void request_answer_plainly(struct request *request)
{
    struct writer done;
    connection_begin(&done, request_recipient(request), "done");
    request_answer(request, &done);
}

static bool is_wanted(const struct request *request)
{
    return !request->unwanted || request->committed;
}

void request_resume(struct request *request)
{
    request->state = REQUEST_WAITING;
    if (!is_wanted(request) || request->server->stopping)
        request_end(request);
    else if (request->ending.is_due && request->undo)
        TAKE(request->undo)(request);
    else if (request->result < 0)
        request_fail(request, request->result, request->error.message);
    else
        request->next(request);
}

static void run_work(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, task);
    if (is_wanted(request))
        request->result = request->work(request, &request->error);
    /* A tree's many small blocks stay in this thread's arena until it is trimmed. */
    if (request->freed_bytes >= 8 * (size_t)TRIM_BYTES) {
        request->freed_bytes = TRIM_BYTES;
        malloc_trim(0);
    }
}

static void finish_work(struct task *task)
{
    request_resume(CONTAINER_OF(task, struct request, task));
}

static void run_store_work(struct task *task)
{
    struct tenant *tenant = CONTAINER_OF(task, struct request, task)->tenant;
    run_work(task);
    if (store_was_replaced(tenant->store))
        tenant->store_was_replaced = true;
}

static void finish_store_work(struct task *task)
{
    const struct request *request = CONTAINER_OF(task, struct request, task);
    if (atomic_exchange(&request->tenant->store_was_replaced, false))
        engine_send_cache_command(
            request->server->engine,
            &(struct cache_command){CACHE_COMMAND_RECHECK, .account = &request->tenant->account});
    finish_work(task);
}

void request_run(struct request *request, enum work_lane lane, request_work *work,
                 request_step *next)
{
    if (request->server->stopping) {
        request_end(request);
        return;
    }
    request->state = REQUEST_AWAY;
    request->work = work;
    request->next = next;
    struct task *task = &request->task;
    if (lane == LANE_STORE) {
        *task = (struct task){.run = run_store_work, .finish = finish_store_work};
        store_workers_add(request->server->store_workers, &request->tenant->store_queue, task);
    } else {
        *task = (struct task){.owner = request->tenant, .run = run_work, .finish = finish_work};
        worker_add(request->server->workers[lane], task);
    }
}

void request_send_cache_command(struct request *request, struct cache_command command,
                                request_step *next)
{
    command.id = request->serial;
    command.account = &request->tenant->account;
    command.runner = request->served ? request->served->runner : NULL;
    request->state = REQUEST_AWAY;
    request->next = next;
    engine_send_cache_command(request->server->engine, &command);
}

void request_find_model(struct request *request)
{
    struct error error;
    int r = models_permit(request->server->models, &request->model_name, &error);
    request->state = REQUEST_WAITING;
    if (r < 0)
        request->wait.ready(&request->wait, NULL, r, &error);
    else
        models_get(request->server->models, request->model_name, &request->wait);
}

/* A positive result says that the model has changed on disk. */
static int prepare(struct request *request, struct error *error)
{
    if (!request->reloaded && models_is_stale(request->served, request->model_name))
        return 1;
    size_t tree_bytes = request_tree_bytes(&request->params);
    int r = request_charge(request, tree_bytes, error);
    if (r < 0)
        return r;
    r = request->class->prepare(request, error);
    request_refund(request, tree_bytes);
    /* A job keeps its prompt until it ends. The context bounds it, so it can be charged afterwards.
     */
    return r < 0 ? r
                 : request_charge(request, request->prepared.encoded.tokens.n * sizeof(int32_t),
                                  error);
}

static void proceed(struct request *request)
{
    stop_loading(request);
    if (request->result == 0) {
        request->class->proceed(request);
        return;
    }
    models_forget(request->server->models, request->served, request->model_name);
    models_put(request->server->models, TAKE(request->served));
    request->reloaded = true;
    request_find_model(request);
}

static void start_preparing(struct request *request)
{
    request_run(request, request->text_size > SHORT_TEXT_BYTES ? LANE_LONG_TEXT : LANE_SHORT_TEXT,
                prepare, proceed);
}

static void warn_of_tools(struct request *request, const struct capabilities *capabilities)
{
    const msgpack_object *tools = request->params.values[PARAM_TOOLS];
    if (!tools || tools->via.array.size == 0)
        return;
    if ((request->params.values[PARAM_TOOL_CHOICE] || capabilities->ignores_tools) &&
        !capabilities->knows_calls)
        request_warn(request, "this model's chat template has no known form of tool calls, so the "
                              "tools are described in the system message");
}

static void on_model(struct model_wait *wait, struct served_model *served, int result,
                     const struct error *error)
{
    struct request *request = CONTAINER_OF(wait, struct request, wait);
    request->served = served;
    if (served)
        warn_of_tools(request, &served->model->capabilities);
    if (result == -ENOENT && request->without_model) {
        request->error = *error;
        TAKE(request->without_model)(request);
    } else if (result == -EBUSY && wait->is_own) {
        request_end(request); /* Pins are taken again when their model is next loaded. */
    } else if (result < 0) {
        request_fail(request, result, error->message);
    } else if (!request->class->prepare) {
        request->class->proceed(request);
    } else if (request->load) {
        request->state = REQUEST_QUEUED;
        list_insert_before(&request->tenant->load_queue, &request->in_load_queue);
        start_next_load(request->tenant);
    } else {
        start_preparing(request);
    }
}

static void on_startup(struct model_wait *wait, struct served_model *served, int result,
                       const struct error *error)
{
    struct request *request = CONTAINER_OF(wait, struct request, wait);
    wait->need = request->class->need;
    wait->ready = on_model;
    request->next(request);
}

void request_await_startup(struct request *request, request_step *next)
{
    request->state = REQUEST_WAITING;
    request->next = next;
    request->wait.need = NEED_STARTUP;
    request->wait.ready = on_startup;
    models_get(request->server->models, NULL, &request->wait);
}

static void on_timeout(int fd, short what, void *context)
{
    request_cut_short(context, FINISH_TIMEOUT);
}

static int check_room(const struct connection *connection, const struct request_class *class,
                      size_t size, struct error *error)
{
    const struct server *server = connection->server;
    const struct tenant *tenant = connection->tenant;
    int n_used = server->requests->n_used - server->requests->n_own,
        n_spare = class->is_brief ? SPARE_SLOTS : 0;
    if (server->draining && !class->is_brief)
        return error_set(error, EBUSY, "%s; try again", server->stop_reason.message);
    /* The last quarter of a shared queue is for tenants who have little of it. */
    int limit = requests_limit(server->requests);
    if (server->options->shared && tenant->n_requests > limit / 16)
        limit -= limit / 4;
    if (n_used - n_spare >= limit)
        return error_set(
            error, EBUSY,
            "the daemon already has %d requests; try again later, or raise its --max-queue", limit);
    if (tenant->n_requests - n_spare / 4 >= tenant->quota.n_requests)
        return error_set(
            error, EBUSY,
            "you have %d requests in flight, and your max-requests is %d; try again later",
            tenant->n_requests, tenant->quota.n_requests);
    return class->is_brief && size < SHORT_TEXT_BYTES ? 0 : tenant_check_bytes(tenant, size, error);
}

static struct request *request_new(struct server *server, struct tenant *tenant,
                                   const struct request_class *class)
{
    struct requests *requests = server->requests;
    while (*slot_of(requests, requests->next_serial))
        requests->next_serial++;
    struct request *request = xmalloc(sizeof *request);
    *request = (struct request){
        .server = server,
        .tenant = tenant,
        .op = "",
        .priority = PRIORITY_NORMAL,
        .class = class,
        .arrival_step = engine_steps(server->engine),
        .own = class->own_size ? xcalloc(1, class->own_size) : NULL,
        .serial = requests->next_serial++,
        .arrival_ns = clock_ns(),
        .wait = {.need = class->need, .ready = on_model},
    };
    list_init(&request->link);
    list_init(&request->wait.link);
    list_init(&request->in_load_queue);
    *slot_of(requests, request->serial) = request;
    requests->needs_trim |= ++requests->n_used >= CROWD_REQUESTS;
    service_note_change(server);
    list_insert_before(&requests->all, &request->in_all);
    return request;
}

struct request *request_new_own(struct server *server, struct tenant *tenant,
                                const struct request_class *class)
{
    if (server->draining || server->requests->n_own == OWN_SLOTS)
        return NULL;
    server->requests->n_own++;
    struct request *request = request_new(server, tenant, class);
    request->wait.is_own = request->wait.is_restoring = true;
    return request;
}

int request_start(struct connection *connection, uint64_t id, const char *op,
                  const struct request_class *class, char *bytes, size_t size,
                  const struct frame *frame, const struct params *params, struct error *error)
{
    struct server *server = connection->server;
    int r = check_room(connection, class, held_by(size, frame), error);
    if (r < 0)
        return r;
    struct request *request = request_new(server, connection->tenant, class);
    request->is_admin = connection->is_admin;
    request->op = op;
    request->tenant->n_requests++;
    request->priority = params_choice(params, PARAM_PRIORITY, PRIORITY_NORMAL);
    request->connection = connection;
    request->id = id;
    request->bytes = bytes;
    request->size = request->text_size = size;
    request->frame = *frame;
    request->params = *params;
    request->model_name = params_string(params, PARAM_MODEL);
    request->tenant->held_bytes += held_by(size, frame);
    list_insert_before(&connection->requests, &request->link);

    struct timeval limit = server_timeval((int64_t)params_natural(params, PARAM_TIMEOUT_MS, 0));
    if (params->values[PARAM_TIMEOUT_MS] &&
        (request->timeout = evtimer_new(server->base, on_timeout, request)))
        evtimer_add(request->timeout, &limit);

    (class->start ?: request_find_model)(request);
    return 0;
}

static bool should_pause(const struct request *request)
{
    return request->paused || (request->connection && request->connection->congested);
}

void request_submit(struct request *request, struct job_spec *spec, request_step *next)
{
    struct encoded *encoded = &request->prepared.encoded;
    request->generation.n_prompt = encoded->tokens.n;
    request->generation.n_truncated = encoded->n_truncated;
    spec->id = request->serial;
    spec->runner = request->served->runner;
    spec->arrival_ns = request->arrival_ns;
    spec->paused = request->paused_in_engine = should_pause(request);
    spec->priority = request->priority;
    spec->account = &request->tenant->account;
    spec->arrival_step = request->arrival_step;
    if (spec->use_cache && !spec->n_public)
        spec->n_public = published_pages(&request->served->published, &encoded->tokens);
    spec->prompt = encoded->tokens;
    encoded->tokens = (struct tokens){0};
    engine_submit(request->server->engine, spec);
    models_note_work(request->server->models, request->served);
    request->state = REQUEST_RUNNING;
    request->next = next;
    drop_frame(request);
}

void request_drain(struct request *request, request_step *next)
{
    request->state = REQUEST_DRAINING;
    request->next = next;
    request_update_pause(request);
}

static void on_pause_due(int fd, short what, void *context)
{
    request_update_pause(context);
}

static void tell_engine_of_pause(struct request *request, bool pause)
{
    int64_t early_ms = PAUSE_SPACING_MS - (clock_ns() - request->resumed_ns) / NS_PER_MS;
    if (pause && early_ms > 0 &&
        (request->pause_timer =
             request->pause_timer ?: evtimer_new(request->server->base, on_pause_due, request))) {
        struct timeval delay = server_timeval(early_ms);
        evtimer_add(request->pause_timer, &delay);
        return;
    }
    request->resumed_ns = pause ? 0 : clock_ns();
    engine_pause(request->server->engine, request->serial, request->paused_in_engine = pause);
    models_note_work(request->server->models, request->served);
}

void request_update_pause(struct request *request)
{
    if (request->state == REQUEST_RUNNING && should_pause(request) != request->paused_in_engine)
        tell_engine_of_pause(request, should_pause(request));
    else if (request->state == REQUEST_DRAINING && !should_pause(request))
        request_resume(request);
}

static void cancel_job(struct request *request, enum finish finish)
{
    if (!request->cancelled_in_engine)
        engine_cancel(request->server->engine, request->serial, finish);
    request->cancelled_in_engine = true;
}

void requests_spoil(struct server *server, const struct served_model *served, int result,
                    const char *message)
{
    list_for_each (struct request, request, &server->requests->all, in_all)
        if (request->served == served)
            request_spoil(request, result, message);
}

void request_abandon(struct request *request)
{
    if (request->state == REQUEST_RUNNING)
        cancel_job(request, FINISH_CANCELLED);
    bool is_here = request->state != REQUEST_AWAY && request->state != REQUEST_RUNNING;
    leave_connection(request);
    if ((request->committed || !undo_first(request, 0, "", FINISH_CANCELLED)) && is_here)
        request_end(request);
}

void request_spoil(struct request *request, int result, const char *message)
{
    if (!request->committed && !undo_first(request, result, message, FINISH_CANCELLED)) {
        connection_send_error(request_recipient(request), result, message);
        request_abandon(request);
    }
}

void request_send_finish(struct request *request, enum finish finish)
{
    static const char *const names[] = {FINISH_NAMES};
    struct writer done;
    connection_begin(&done, request_recipient(request), "done");
    writer_string(&done, "finish", names[finish]);
    connection_send(request_recipient(request), &done);
}

void request_cut_short(struct request *request, enum finish finish)
{
    if (request->state == REQUEST_RUNNING) {
        cancel_job(request, finish);
    } else if (request->class->send_cut_short && !request->committed &&
               !undo_first(request, 0, "", finish)) {
        request->class->send_cut_short(request, finish);
        request_abandon(request);
    }
}
