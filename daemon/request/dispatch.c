#include "daemon/request/dispatch.h"

#include <errno.h>
#include <inttypes.h>

#include "daemon/request/backpressure.h"
#include "daemon/request/generation.h"
#include "daemon/request/start.h"
#include "daemon/request/table.h"

/* From connections */

static int find_operation(const struct connection *connection, const msgpack_object *name,
                          const struct operation **out, struct error *error)
{
    if (!name || name->type != MSGPACK_OBJECT_STR)
        return error_set(error, EINVAL, "a request needs an op, which is a string");
    for (const struct operation *const *op = connection->daemon->operations; *op; op++) {
        if ((*op)->variant_of || !frame_is_string(name, (*op)->name))
            continue;
        if (!connection->greeted && !(*op)->admit)
            return error_set(error, EINVAL, "the first request must be hello");
        *out = *op;
        return 0;
    }
    return error_set(error, EINVAL, "there is no op '%.*s'; see kvserved-protocol(7)",
                     (int)MIN(name->via.str.size, 64), name->via.str.ptr ?: "");
}

static const struct operation *select_variant(const struct daemon *daemon,
                                              const struct operation *base,
                                              const struct params *params)
{
    for (const struct operation *const *op = daemon->operations; *op; op++)
        if ((*op)->variant_of == base)
            for (const char *const *key = (*op)->selected_by; *key; key++)
                if (params_has(params, *key))
                    return *op;
    return base;
}

static int answer_now(struct recipient to, const struct operation *op, const struct params *params,
                      struct error *error)
{
    struct writer done;
    connection_begin(&done, to, "done");
    int r = op->answer_now(to.connection, params, &done, error);
    if (r < 0)
        writer_destroy(&done);
    else
        connection_send(to, &done);
    return r;
}

static int run_operation(struct connection *connection, uint64_t id, struct input_frame *input,
                         struct error *error)
{
    const msgpack_object *root = &input->frame.root;
    const struct operation *op;
    CLEANUP(params_free) struct params params = {0};
    int r;
    if ((r = find_operation(connection, frame_get(root, "op"), &op, error)) < 0 ||
        (r = params_read(root, op->name, op->keys, op->check, &params, error)) < 0)
        return r;
    if (op->admit && (r = op->admit(connection, error)) < 0) {
        connection->closing = true;
        return r;
    }
    if (op->answer_now)
        return answer_now((struct recipient){connection, &id}, op, &params, error);
    op = select_variant(connection->daemon, op, &params);
    return request_start(connection, id, op, input, &params, error);
}

static bool read_id(const struct frame *frame, uint64_t *id)
{
    const msgpack_object *value = frame_get(&frame->root, "id");
    if (!value || value->type != MSGPACK_OBJECT_POSITIVE_INTEGER)
        return false;
    *id = value->via.u64;
    return true;
}

static bool is_data(const struct frame *frame)
{
    const msgpack_object *op = frame_get(&frame->root, "op");
    return op && frame_is_string(op, "data");
}

void dispatch_frame(struct connection *connection, char *bytes, size_t size)
{
    CLEANUP(input_frame_free) struct input_frame input = {.bytes = bytes, .size = size};
    struct error error;
    uint64_t id = 0;
    int r = frame_parse(bytes, size, &input.frame, &error);
    bool has_id = r < 0 ? frame_salvage_id(bytes, size, &id) : read_id(&input.frame, &id);
    struct request *in_flight = has_id ? request_by_id(connection, id) : NULL;
    bool receives = in_flight && in_flight->op->receive;

    if (r >= 0 && has_id && connection->greeted && is_data(&input.frame)) {
        if (!in_flight) /* The request may have failed while its client was still sending. */
            return;
        if (receives) {
            in_flight->op->receive(in_flight, input);
            input = (struct input_frame){0};
            return;
        }
    }

    if (r >= 0 && !has_id)
        r = error_set(&error, EINVAL, "a request needs an id, which is a whole number from 0");
    else if (r >= 0 && in_flight)
        r = error_set(&error, EINVAL, "the id %" PRIu64 " is already in flight", id);
    else if (r >= 0)
        r = run_operation(connection, id, &input, &error);
    if (r >= 0)
        return;

    /* An error under the id of a request in flight would read as the end of that request. */
    connection_send_error((struct recipient){connection, has_id && !in_flight ? &id : NULL}, r,
                          error.message);
    if (receives) /* It must not go on with a frame missing. */
        request_abort(in_flight, r, error.message);
}

void dispatch_refused_frame(struct connection *connection, const uint64_t *id, int result,
                            const char *message)
{
    struct request *in_flight = id ? request_by_id(connection, *id) : NULL;
    if (in_flight && in_flight->op->receive)
        request_abort(in_flight, result, message);
    else
        connection_send_error((struct recipient){connection, in_flight ? NULL : id}, result,
                              message);
}

void dispatch_congestion(struct connection *connection)
{
    list_for_each (struct request, request, &connection->requests, link)
        request_update_pause(request);
}

void dispatch_dismissal(struct connection *connection, int result, const char *reason)
{
    list_for_each (struct request, request, &connection->requests, link)
        connection_send_error(request_recipient(request), result, reason);
}

void dispatch_disconnect(struct connection *connection)
{
    list_for_each (struct request, request, &connection->requests, link)
        request_abandon(request);
}

/* From the models */

/* The model whose weights the request could use now, or NULL. A request that waits for its client
 * claims none. */
static struct served_model *claimed_model(const struct request *request)
{
    struct served_model *served = request->served;
    if (request->op->need != NEED_WEIGHTS)
        return NULL;
    if (!served)
        return request->prep->wait.starved_model;
    if (request->phase == REQUEST_RUNNING)
        return request->generation->paused_in_engine || request->cancel_sent ? NULL : served;
    return request->phase == REQUEST_WORKING && served_is_resident(served) ? served : NULL;
}

void dispatch_list_claims(const struct daemon *daemon, struct claims *claims)
{
    list_for_each (struct request, request, requests_list(daemon->requests), in_all) {
        struct served_model *served = claimed_model(request);
        if (served)
            claims_add(claims, request->tenant, served);
    }
}

void dispatch_model_failure(struct daemon *daemon, const struct served_model *served, int result,
                            const char *message)
{
    list_for_each (struct request, request, requests_list(daemon->requests), in_all)
        if (request->served == served)
            request_abort(request, result, message);
}

/* From the engine */

void dispatch_engine_event(struct daemon *daemon, struct engine_event *event)
{
    struct request *request = request_by_serial(daemon->requests, event->id);
    if (request->phase == REQUEST_RUNNING) {
        generation_handle_event(request, event);
    } else if (event->kind == EVENT_ANSWER) {
        buf_free(&request->answer.record);
        request->answer = event->answer;
        event->answer = (struct answer){0};
        request_resume(request);
    } else {
        request_fail(request, event->failure.result, event->failure.message);
    }
}
