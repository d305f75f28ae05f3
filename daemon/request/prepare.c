#include "daemon/request/prepare.h"

#include <errno.h>
#include <limits.h>

#include "daemon/models/load.h"
#include "daemon/request/charge.h"

enum { SHORT_TEXT_BYTES = 64 << 10 };

/* A request holds one of its tenant's load slots from its `load` to the end of its `prepare`. That
 * bounds how many transcripts a tenant has in memory waiting to be rendered. */
enum { LOAD_SLOTS = 4 };

/* A result of `prepare`, beside 0 and negative errnos. */
enum { MODEL_IS_STALE = 1 };

int param_model(const struct param *param, const msgpack_object *value, struct error *error)
{
    const msgpack_object_str *text = &value->via.str;
    bool is_valid = value->type == MSGPACK_OBJECT_STR && text->size > 0 && text->size < PATH_MAX &&
                    !memchr(text->ptr, 0, text->size);
    return param_require(param, is_valid, error, "a path or a model's name");
}

static request_step start_preparing;

static void start_next_load(struct tenant *tenant)
{
    struct preparation *prep = list_first(&tenant->load_queue, struct preparation, in_load_queue);
    if (!prep || tenant->n_loading == LOAD_SLOTS || prep->request->daemon->stopping)
        return;
    list_remove(&prep->in_load_queue);
    tenant->n_loading++;
    prep->has_load_slot = true;
    request_run(prep->request, WORKER_STORE, prep->load, start_preparing);
}

static void release_load_slot(struct request *request)
{
    struct preparation *prep = request->prep;
    list_remove(&prep->in_load_queue);
    if (!prep->has_load_slot)
        return;
    prep->has_load_slot = false;
    request->tenant->n_loading--;
    start_next_load(request->tenant);
}

static int prepare(struct request *request, struct error *error)
{
    const struct preparation *prep = request->prep;
    if (!prep->has_reloaded && load_is_stale(request->served, prep->model_name))
        return MODEL_IS_STALE;
    size_t tree_bytes = params_tree_bytes(&request->params);
    int r = request_charge(request, tree_bytes, error);
    if (r < 0)
        return r;
    r = request->op->prepare(request, error);
    request_refund(request, tree_bytes);
    /* A job keeps its prompt to the end. The context bounds it, so charging it late is safe. */
    return r < 0 ? r : request_charge(request, prep->prompt.tokens.n * sizeof(int32_t), error);
}

static void proceed(struct request *request)
{
    release_load_slot(request);
    if (request->work.result != MODEL_IS_STALE) {
        request->op->proceed(request);
        return;
    }
    models_forget(request->daemon->models, request->served, request->prep->model_name);
    models_put(request->daemon->models, TAKE(request->served));
    request->prep->has_reloaded = true;
    request_find_model(request);
}

static void start_preparing(struct request *request)
{
    bool is_long = request->prep->text_size > SHORT_TEXT_BYTES;
    request_run(request, is_long ? WORKER_LONG_TEXT : WORKER_SHORT_TEXT, prepare, proceed);
}

static void warn_of_tool_fallback(struct request *request)
{
    const struct capabilities *capabilities = &request_chat_model(request)->capabilities;
    const struct params *params = &request->params;
    const msgpack_object *tools =
        params_takes(params, "tools") ? params_get(params, "tools") : NULL;
    if (!tools || tools->via.array.size == 0)
        return;
    if ((params_has(params, "tool_choice") || capabilities->ignores_tools) &&
        !capabilities->knows_calls)
        request_warn(request, "this model's chat template has no known form of tool calls, so the "
                              "tools are described in the system message");
}

static void on_model(struct model_wait *wait, struct served_model *served, int result,
                     const struct error *error)
{
    struct preparation *prep = CONTAINER_OF(wait, struct preparation, wait);
    struct request *request = prep->request;
    request->served = served;
    if (served)
        warn_of_tool_fallback(request);
    if (result == -ENOENT && prep->on_missing_model) {
        request->work.error = *error;
        TAKE(prep->on_missing_model)(request);
    } else if (result == -EBUSY && request->is_internal) {
        request_end(request); /* A pin is restored again when its model is next loaded. */
    } else if (result < 0) {
        request_fail(request, result, error->message);
    } else if (!request->op->prepare) {
        request->op->proceed(request);
    } else if (prep->load) {
        list_insert_before(&request->tenant->load_queue, &prep->in_load_queue);
        start_next_load(request->tenant);
    } else {
        start_preparing(request);
    }
}

void request_find_model(struct request *request)
{
    struct preparation *prep = request->prep;
    request->phase = REQUEST_WAITING;
    prep->wait.need = request->op->need;
    prep->wait.ready = on_model;
    struct error error;
    int r = models_permit(request->daemon->models, &prep->model_name, &error);
    if (r < 0)
        prep->wait.ready(&prep->wait, NULL, r, &error);
    else
        models_get(request->daemon->models, prep->model_name, &prep->wait);
}

static void on_startup(struct model_wait *wait, struct served_model *served, int result,
                       const struct error *error)
{
    struct request *request = CONTAINER_OF(wait, struct preparation, wait)->request;
    request->next(request);
}

void request_await_startup(struct request *request, request_step *next)
{
    struct model_wait *wait = &request->prep->wait;
    request->phase = REQUEST_WAITING;
    request->next = next;
    wait->need = NEED_STARTUP;
    wait->ready = on_startup;
    models_get(request->daemon->models, NULL, wait);
}

static void release(struct request *request)
{
    struct preparation *prep = request->prep;
    list_remove(&prep->wait.link);
    release_load_slot(request);
    tokens_free(&prep->prompt.tokens);
    free(prep->model_name);
}

void preparation_attach(struct request *request)
{
    struct preparation *prep = request->prep = request_attach(request, sizeof *prep, release);
    prep->request = request;
    prep->text_size = request->input.size;
    if (params_takes(&request->params, "model"))
        prep->model_name = params_string(&request->params, "model");
    /* Internal requests restore pins. That is no reason to load a model, and it is the very work
     * that a blocked model's users are waiting for. */
    prep->wait.never_loads = prep->wait.ignores_blocks = request->is_internal;
    list_init(&prep->wait.link);
    list_init(&prep->in_load_queue);
}
