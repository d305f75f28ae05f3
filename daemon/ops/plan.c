#include "daemon/ops/plan.h"

#include "common/base/alloc.h"
#include "common/base/machine.h"
#include "common/catalog/catalog.h"
#include "daemon/ops/status.h"
#include "kernels/formats/kv.h"

struct plan {
    struct runner_config settings;
    struct layer_shape attention;
    int n_layers, model_context;
    uint64_t n_parameters, weight_bytes, memory_bytes;
    uint64_t address_bytes; /* that there would be with no model loaded */
    uint64_t page_bytes;    /* with any padding that the back end adds */
};

static int measure(struct request *request, struct error *error)
{
    struct plan *plan = request->own;
    CLEANUP(freep) char *path = NULL;
    CLEANUP(model_close_weights) struct model_weights outline = {0};
    struct hparams hparams;
    int r = catalog_resolve(request->model_name, &path, error);
    if (r < 0 || (r = model_open_outline(path, &hparams, &outline, error)) < 0)
        return r;

    struct backend_config backend = runner_backend_config(&plan->settings, hparams.context);
    struct backend_needs needs = plan->settings.backend->measure(&outline.program, &backend);
    plan->n_parameters = program_n_parameters(&outline.program);
    plan->attention = hparams.attention;
    plan->n_layers = hparams.n_layers;
    plan->model_context = hparams.context;
    plan->weight_bytes = needs.weight_bytes;
    plan->page_bytes = needs.page_bytes;

    /* A card as it was before any model was loaded. */
    uint64_t host = runner_host_memory(), files = program_file_bytes(&outline.program);
    plan->memory_bytes = runner_available_bytes(
        &request->server->compute->card, needs, host - MIN(plan->settings.ram_bytes, host),
        plan->address_bytes - MIN(files, plan->address_bytes));
    return 0;
}

static void answer(struct request *request)
{
    static const char *const kv_types[] = {KV_TYPE_NAMES}, *const weights[] = {WEIGHTS_NAMES};
    const struct plan *plan = request->own;
    const struct runner_config *settings = &plan->settings;
    uint64_t context = params_natural(&request->params, PARAM_CONTEXT,
                                      MIN(settings->context ?: CONTEXT_MAX, plan->model_context));
    uint64_t concurrency = params_natural(&request->params, PARAM_CONCURRENCY, 1);
    uint64_t token_bytes = (uint64_t)2 * plan->n_layers * plan->attention.n_kv_heads *
                           kv_head_bytes(settings->kv_type, plan->attention.head_dim);
    uint64_t kv_bytes =
        (uint64_t)fmin((double)token_bytes * (double)(context * concurrency), 0x1p62);
    uint64_t room =
        MIN(settings->kv_bytes, plan->memory_bytes - MIN(plan->weight_bytes, plan->memory_bytes));
    uint64_t n_pages = room / plan->page_bytes;
    uint64_t max_context = MIN(n_pages / concurrency * PAGE_TOKENS, (uint64_t)plan->model_context);

    struct writer done;
    connection_begin(&done, request_recipient(request), "done");
    status_write_path(&done, "model", request->model_name);
    writer_string(&done, "backend", settings->backend->name);
    writer_string(&done, "weights", weights[settings->weights]);
    writer_string(&done, "kv_type", kv_types[settings->kv_type]);
    writer_int(&done, "layers", plan->n_layers);
    writer_int(&done, "kv_heads", plan->attention.n_kv_heads);
    writer_int(&done, "head_size", plan->attention.head_dim);
    writer_unsigned(&done, "parameters", plan->n_parameters);
    writer_unsigned(&done, "context", context);
    writer_int(&done, "model_context", plan->model_context);
    writer_unsigned(&done, "concurrency", concurrency);
    writer_unsigned(&done, "weight_bytes", plan->weight_bytes);
    writer_unsigned(&done, "token_bytes", token_bytes);
    writer_unsigned(&done, "kv_bytes", kv_bytes);
    writer_unsigned(&done, "total_bytes", plan->weight_bytes + kv_bytes);
    writer_unsigned(&done, "memory_bytes", plan->memory_bytes);
    writer_unsigned(&done, "kv_room_bytes", room);
    writer_bool(&done, "fits", context <= max_context);
    writer_unsigned(&done, "max_context", max_context);
    writer_unsigned(&done, "max_concurrency", n_pages / MAX(DIV_UP(context, PAGE_TOKENS), 1));
    request_answer(request, &done);
}

static uint64_t address_room_without_models(const struct server *server)
{
    uint64_t room = machine_address_room();
    list_for_each (struct served_model, served, models_list(server->models), link)
        if (room < UINT64_MAX && served_is_resident(served))
            room += served->runner->info.address_bytes;
    return room;
}

static void start(struct request *request)
{
    struct plan *plan = request->own;
    struct runner_config *settings = &plan->settings;
    plan->address_bytes = address_room_without_models(request->server);
    *settings = request->server->compute->runner;
    settings->weights = params_choice(&request->params, PARAM_WEIGHTS, (int)settings->weights);
    settings->kv_type = params_choice(&request->params, PARAM_KV_TYPE, (int)settings->kv_type);
    struct error error;
    if (models_permit(request->server->models, &request->model_name, &error) < 0) {
        request_fail(request, -ENOENT, error.message);
        return;
    }
    request->model_name =
        request->model_name ?: xstrdup(models_default_name(request->server->models));
    request_run(request, LANE_LONG_TEXT, measure, answer);
}

const struct request_class plan_class = {.start = start, .own_size = sizeof(struct plan)};
