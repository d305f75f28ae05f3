/* `plan`: the memory that a model would take on this machine, from its configuration alone. */
#include "common/base/alloc.h"
#include "common/base/machine.h"
#include "common/catalog/catalog.h"
#include "daemon/net/convert.h"
#include "daemon/request/prepare.h"
#include "kernels/formats/kv.h"

static const struct param keys[] = {
    MODEL_KEY,
    {"context", PARAM_INTEGER(1, INT32_MAX)},
    {"concurrency", PARAM_INTEGER(1, 65536)},
    {"weights", PARAM_CHOICE(WEIGHTS_NAMES)},
    {"kv_type", PARAM_CHOICE(KV_TYPE_NAMES)},
    {0},
};

struct plan {
    char *model_name;
    struct runner_config settings;
    struct layer_shape attention;
    int n_layers, model_context;
    uint64_t n_parameters, n_active_parameters, weight_bytes, memory_bytes;
    uint64_t address_bytes; /* the address space that would be free with no model loaded */
    struct cache_layout layout;
};

static int measure(struct request *request, struct error *error)
{
    struct plan *plan = request->state;
    CLEANUP(freep) char *path = NULL;
    CLEANUP(model_close_weights) struct model_weights outline = {0};
    struct hparams hparams;
    int r = catalog_resolve(plan->model_name, &path, error);
    if (r < 0 || (r = model_open_outline(path, &hparams, &outline, error)) < 0)
        return r;

    struct backend_config backend = runner_backend_config(&plan->settings, hparams.context);
    struct backend_needs needs = runner_measure(&outline.program, &plan->settings, &backend);
    plan->n_parameters = program_n_parameters(&outline.program);
    plan->n_active_parameters = program_n_active_parameters(&outline.program);
    plan->attention = hparams.attention;
    plan->n_layers = hparams.n_layers;
    plan->model_context = hparams.context;
    plan->weight_bytes = needs.weight_bytes;
    plan->layout = needs.layout;

    /* The GPU's free memory is as it was before any model was loaded. */
    uint64_t host = runner_host_memory(), files = program_file_bytes(&outline.program);
    plan->memory_bytes = runner_available_bytes(
        &request->daemon->compute->gpu, needs, host - MIN(plan->settings.ram_bytes, host),
        plan->address_bytes - MIN(files, plan->address_bytes));
    return 0;
}

static void answer(struct request *request)
{
    static const char *const kv_types[] = {KV_TYPE_NAMES}, *const weights[] = {WEIGHTS_NAMES};
    const struct plan *plan = request->state;
    const struct runner_config *settings = &plan->settings;
    uint64_t context = params_integer(&request->params, "context",
                                      MIN(settings->context ?: CONTEXT_MAX, plan->model_context));
    uint64_t concurrency = params_integer(&request->params, "concurrency", 1);
    uint64_t token_bytes = (uint64_t)2 * plan->n_layers * plan->attention.n_kv_heads *
                           kv_head_bytes(settings->kv_type, plan->attention.head_dim);
    const struct cache_layout *layout = &plan->layout;
    int sequence_pages = groups_sequence_pages(layout, 0, (int)context, settings->max_tokens);
    uint64_t sequence_bytes = token_bytes * context;
    if (groups_need_snapshots(layout)) {
        token_bytes = groups_have_full_attention(layout) ? layout->page_bytes / PAGE_TOKENS : 0;
        sequence_bytes = sequence_pages * layout->page_bytes;
    }
    uint64_t kv_bytes = (uint64_t)fmin((double)sequence_bytes * (double)concurrency, 0x1p62);
    uint64_t room =
        MIN(settings->kv_bytes, plan->memory_bytes - MIN(plan->weight_bytes, plan->memory_bytes));
    uint64_t n_pages = room / layout->page_bytes;
    uint64_t max_context = groups_context(layout, (int64_t)(n_pages / concurrency),
                                          plan->model_context, settings->max_tokens);

    struct writer done;
    request_begin(request, &done, "done");
    convert_path(&done, "model", plan->model_name);
    writer_string(&done, "backend", settings->backend->name);
    writer_string(&done, "weights", weights[settings->weights]);
    writer_string(&done, "kv_type", kv_types[settings->kv_type]);
    writer_int(&done, "layers", plan->n_layers);
    writer_int(&done, "kv_heads", plan->attention.n_kv_heads);
    writer_int(&done, "head_size", plan->attention.head_dim);
    writer_unsigned(&done, "parameters", plan->n_parameters);
    writer_unsigned(&done, "active_parameters", plan->n_active_parameters);
    writer_unsigned(&done, "context", context);
    writer_int(&done, "model_context", plan->model_context);
    writer_unsigned(&done, "concurrency", concurrency);
    writer_unsigned(&done, "weight_bytes", plan->weight_bytes);
    writer_unsigned(&done, "token_bytes", token_bytes);
    writer_unsigned(&done, "sequence_bytes", sequence_bytes);
    writer_unsigned(&done, "snapshot_bytes",
                    groups_snapshot_pages(layout, MAX((int)context / PAGE_TOKENS, 1)) *
                        layout->page_bytes);
    writer_unsigned(&done, "kv_bytes", kv_bytes);
    writer_unsigned(&done, "total_bytes", plan->weight_bytes + kv_bytes);
    writer_unsigned(&done, "memory_bytes", plan->memory_bytes);
    writer_unsigned(&done, "kv_room_bytes", room);
    writer_bool(&done, "fits", context <= max_context);
    writer_unsigned(&done, "max_context", max_context);
    writer_unsigned(&done, "max_concurrency", n_pages / MAX(sequence_pages, 1));
    request_answer(request, &done);
}

static uint64_t address_room_without_models(const struct daemon *daemon)
{
    uint64_t room = machine_address_room();
    list_for_each (struct served_model, served, models_list(daemon->models), link)
        if (room < UINT64_MAX && served_is_resident(served))
            room += served->runner->info.address_bytes;
    return room;
}

static void start(struct request *request)
{
    struct plan *plan = request->state;
    struct runner_config *settings = &plan->settings;
    plan->address_bytes = address_room_without_models(request->daemon);
    *settings = request->daemon->compute->runner;
    settings->weights = params_choice(&request->params, "weights", (int)settings->weights);
    settings->kv_type = params_choice(&request->params, "kv_type", (int)settings->kv_type);
    plan->model_name = params_string(&request->params, "model");
    struct error error;
    if (models_permit(request->daemon->models, &plan->model_name, &error) < 0) {
        request_fail(request, -ENOENT, error.message);
        return;
    }
    plan->model_name = plan->model_name ?: xstrdup(models_default_name(request->daemon->models));
    request_run(request, WORKER_LONG_TEXT, measure, answer);
}

static void destroy(struct request *request)
{
    struct plan *plan = request->state;
    free(plan->model_name);
}

const struct operation plan_op = {
    .name = "plan",
    .keys = keys,
    .state_size = sizeof(struct plan),
    .destroy = destroy,
    .start = start,
};
