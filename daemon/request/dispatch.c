#include "daemon/request/dispatch.h"

#include <errno.h>
#include <inttypes.h>

#include "daemon/ops/classes.h"
#include "daemon/ops/generate.h"
#include "daemon/ops/hello.h"
#include "daemon/ops/plan.h"
#include "daemon/ops/score.h"
#include "daemon/ops/status.h"
#include "daemon/ops/text.h"

/* Operations that need no model add to their `done` event here and now. */
typedef int immediate(struct connection *connection, const struct params *params,
                      struct writer *done, struct error *error);

/* A target may have ended just now, which is no error. */
static struct request *find_target(struct connection *connection, const struct params *params,
                                   struct writer *done)
{
    struct request *target = request_by_id(connection, params_natural(params, PARAM_TARGET, 0));
    writer_bool(done, "found", target != NULL);
    return target;
}

static int cancel(struct connection *connection, const struct params *params, struct writer *done,
                  struct error *error)
{
    struct request *target = find_target(connection, params, done);
    if (target)
        request_cut_short(target, FINISH_CANCELLED);
    return 0;
}

static void set_paused(struct request *target, bool paused)
{
    if (target) {
        target->paused = paused;
        request_update_pause(target);
    }
}

static int pause_target(struct connection *connection, const struct params *params,
                        struct writer *done, struct error *error)
{
    set_paused(find_target(connection, params, done), true);
    return 0;
}

static int resume_target(struct connection *connection, const struct params *params,
                         struct writer *done, struct error *error)
{
    set_paused(find_target(connection, params, done), false);
    return 0;
}

static int stop(struct connection *connection, const struct params *params, struct writer *done,
                struct error *error)
{
    if (!connection->is_admin)
        return error_set(error, EPERM, "only an administrator may stop a shared daemon");
    server_drain(connection->server, "a client asked it to");
    return 0;
}

#define SESSION_KEYS (PARAM_BIT(SESSION) | PARAM_BIT(CONTINUE))
#define INPUT_KEYS (PARAM_BIT(MESSAGES) | PARAM_BIT(PROMPT) | PARAM_BIT(TOKENS))
#define CHAT_KEYS (PARAM_BIT(MODEL) | PARAM_BIT(TOOLS) | PARAM_BIT(TOOL_CHOICE) | PARAM_BIT(THINK))
#define GENERATE_KEYS                                                                      \
    (CHAT_KEYS | PARAM_BIT(MAX_TOKENS) | PARAM_BIT(TEMPERATURE) | PARAM_BIT(TOP_K) |       \
     PARAM_BIT(TOP_P) | PARAM_BIT(MIN_P) | PARAM_BIT(REPEAT_PENALTY) |                     \
     PARAM_BIT(PRESENCE_PENALTY) | PARAM_BIT(FREQUENCY_PENALTY) | PARAM_BIT(SEED) |        \
     PARAM_BIT(STOP) | PARAM_BIT(PRIORITY) | PARAM_BIT(TIMEOUT_MS) | PARAM_BIT(TRUNCATE) | \
     PARAM_BIT(IGNORE_EOS) | PARAM_BIT(LOGPROBS) | PARAM_BIT(CACHE) | PARAM_BIT(EXPLAIN) | \
     SESSION_KEYS | PARAM_BIT(REWIND) | PARAM_BIT(SCHEMA) | PARAM_BIT(CHOICE) |            \
     PARAM_BIT(PARALLEL_TOOL_CALLS) | PARAM_BIT(CACHE_KEY) | PARAM_BIT(CACHE_RETENTION) |  \
     PARAM_BIT(SUFFIX) | PARAM_BIT(FILES) | PARAM_BIT(TOP_LOGPROBS) | PARAM_BIT(SAMPLE))

static const struct operation {
    const char *name;
    uint64_t optional, one_of;
    immediate *answer;
    const struct request_class *class;
} operations[] = {
    {"hello", 0, PARAM_BIT(VERSION), .class = &hello_class},
    {"generate", GENERATE_KEYS | PARAM_BIT(KEEP), INPUT_KEYS, .class = &generate_class},
    {"score", PARAM_BIT(MODEL) | PARAM_BIT(PRIORITY), PARAM_BIT(TOKENS), .class = &score_class},
    {"tokenize", PARAM_BIT(MODEL), PARAM_BIT(TEXT), .class = &text_tokenize_class},
    {"detokenize", PARAM_BIT(MODEL), PARAM_BIT(TOKENS), .class = &text_detokenize_class},
    {"template", CHAT_KEYS, PARAM_BIT(MESSAGES), .class = &text_template_class},
    {"cancel", 0, PARAM_BIT(TARGET), .answer = cancel},
    {"pause", 0, PARAM_BIT(TARGET), .answer = pause_target},
    {"resume", 0, PARAM_BIT(TARGET), .answer = resume_target},
    {"status", .class = &status_class},
    {"metrics", .class = &metrics_class},
    {"stop", .answer = stop},
    {"plan",
     PARAM_BIT(MODEL) | PARAM_BIT(CONTEXT) | PARAM_BIT(CONCURRENCY) | PARAM_BIT(WEIGHTS) |
         PARAM_BIT(KV_TYPE),
     .class = &plan_class},
    {"session_list", .class = &session_list_class},
    {"session_show", 0, SESSION_KEYS, .class = &session_show_class},
    {"session_fork", PARAM_BIT(TO), SESSION_KEYS, .class = &session_fork_class},
    {"session_rewind", PARAM_BIT(TURNS), SESSION_KEYS, .class = &session_rewind_class},
    {"session_rm", 0, SESSION_KEYS, .class = &session_rm_class},
    {"session_pin", 0, SESSION_KEYS, .class = &session_pin_class},
    {"session_unpin", 0, SESSION_KEYS, .class = &session_unpin_class},
    {"session_export", PARAM_BIT(KV), SESSION_KEYS, .class = &session_export_class},
    {"session_import", PARAM_BIT(MODEL) | PARAM_BIT(CREATED_MS) | PARAM_BIT(USED_MS),
     PARAM_BIT(SESSION), .class = &session_import_class},
    {"cache_pin", CHAT_KEYS | PARAM_BIT(NAME) | PARAM_BIT(TTL_MS) | PARAM_BIT(PUBLISH), INPUT_KEYS,
     .class = &cache_pin_class},
    {"cache_unpin", 0, PARAM_BIT(NAME), .class = &cache_unpin_class},
    {"cache_list", .class = &cache_list_class},
    {"cache_clear", PARAM_BIT(ALL) | PARAM_BIT(CACHE_KEY), .class = &cache_clear_class},
};

void ops_write_features(struct writer *done)
{
    static const char *const extensions[] = {"schema", "tool_calls",   "cache_key",
                                             "infill", "top_logprobs", "cache_retention"};
    writer_open_array(done, "features");
    for (size_t i = 1; i < ARRAY_SIZE(operations); i++)
        writer_string(done, NULL, operations[i].name);
    writer_close(done);
    writer_open_array(done, "extensions");
    for (size_t i = 0; i < ARRAY_SIZE(extensions); i++)
        writer_string(done, NULL, extensions[i]);
    writer_close(done);
}

static int find_operation(const struct connection *connection, const msgpack_object *name,
                          const struct operation **out, struct error *error)
{
    if (!name || name->type != MSGPACK_OBJECT_STR)
        return error_set(error, EINVAL, "a request needs an op, which is a string");
    for (*out = operations; *out < operations + ARRAY_SIZE(operations); ++*out)
        if (frame_is_string(name, (*out)->name))
            return connection->greeted || (*out)->class == &hello_class
                       ? 0
                       : error_set(error, EINVAL, "the first request must be hello");
    return error_set(error, EINVAL, "there is no op '%.*s'; see kvserved-protocol(7)",
                     (int)MIN(name->via.str.size, 64), name->via.str.ptr ?: "");
}

static const struct request_class *class_for(const struct operation *op,
                                             const struct params *params)
{
    if (op->class != &generate_class)
        return op->class;
    if (params->values[PARAM_SESSION] || params->values[PARAM_CONTINUE])
        return &turn_class;
    return params->values[PARAM_CACHE_KEY] ? &keyed_class : op->class;
}

/* Returns 1 if a request has taken over the frame and its bytes. */
static int handle(struct recipient to, char *bytes, size_t size, const struct frame *frame,
                  struct error *error)
{
    const struct operation *op;
    struct params params;
    int r = find_operation(to.connection, frame_get(&frame->root, "op"), &op, error);
    if (r < 0 ||
        (r = params_read(&frame->root, op->name, op->optional, op->one_of, &params, error)) < 0)
        return r;
    if (op->class == &hello_class && (r = hello_admit(to.connection, error)) < 0) {
        to.connection->closing = true;
        return r;
    }
    if (op->class) {
        r = request_start(to.connection, *to.id, op->name, class_for(op, &params), bytes, size,
                          frame, &params, error);
        return r < 0 ? r : 1;
    }

    struct writer done;
    connection_begin(&done, to, "done");
    r = op->answer(to.connection, &params, &done, error);
    if (r < 0)
        writer_destroy(&done);
    else
        connection_send(to, &done);
    return r;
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

/* The request may have failed while its client was still sending, which is no further error. */
static void receive(struct request *request, char *bytes, size_t size, struct frame *frame)
{
    if (request) {
        request->class->receive(request, bytes, size, frame);
    } else {
        frame_free(frame);
        free(bytes);
    }
}

void ops_dispatch(struct connection *connection, char *bytes, size_t size)
{
    struct frame frame;
    struct error error;
    uint64_t id = 0;
    int r = frame_parse(bytes, size, &frame, &error);
    bool has_id = r < 0 ? frame_salvage_id(bytes, size, &id) : read_id(&frame, &id);
    struct request *taken = has_id ? request_by_id(connection, id) : NULL;
    if (r >= 0 && has_id && connection->greeted && is_data(&frame) &&
        (!taken || taken->class->receive)) {
        receive(taken, bytes, size, &frame);
        return;
    }
    /* An error under the id of another request would read as the end of that one. */
    struct recipient to = {connection, has_id && !taken ? &id : NULL};

    if (r >= 0 && !has_id)
        r = error_set(&error, EINVAL, "a request needs an id, which is a whole number from 0");
    else if (r >= 0 && taken)
        r = error_set(&error, EINVAL, "the id %" PRIu64 " is already in flight", id);
    else if (r >= 0)
        r = handle(to, bytes, size, &frame, &error);

    if (r < 0)
        connection_send_error(to, r, error.message);
    if (r < 0 && taken && taken->class->receive) /* It must not go on without a piece. */
        request_spoil(taken, r, error.message);
    if (r != 1) {
        frame_free(&frame);
        free(bytes);
    }
}
