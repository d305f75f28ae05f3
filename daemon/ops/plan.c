#include "daemon/ops/plan.h"

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/machine.h"
#include "common/catalog/catalog.h"
#include "daemon/ops/status.h"
#include "kernels/formats/kv.h"
#include "libkv/model/arch/llama.h"

struct plan {
    struct runner_config settings;
    struct layer_shape attention;
    int n_layers, model_context;
    uint64_t n_parameters, weight_bytes, memory_bytes;
    uint64_t address_bytes; /* that there would be with no model loaded */
    uint64_t page_bytes;    /* with any padding that the back end adds */
};

/* Tensors that have a shape and nothing else. */
struct outline {
    enum format format;
    struct tensor **tensors;
    size_t n, capacity;
    char *last_name;
};

static bool has_tensor(const void *context, const char *name)
{
    return false; /* So tied weights are one tensor. */
}

static int get_tensor(const void *context, const char *name, int n_rows, int n_columns,
                      const struct tensor **out, struct error *error)
{
    struct outline *outline = (struct outline *)context;
    /* Only the two ends can be the same, and they are asked for in a row. */
    bool again = outline->last_name && strcmp(name, outline->last_name) == 0;
    if (!again) {
        struct tensor tensor = {
            .format = outline->format, .n_rows = n_rows, .n_columns = n_columns};
        GROW(outline->tensors, outline->capacity, outline->n + 1);
        outline->tensors[outline->n++] = xmemdup(&tensor, sizeof tensor);
    }
    free(outline->last_name);
    outline->last_name = xstrdup(name);
    *out = outline->tensors[outline->n - 1];
    return 0;
}

static void outline_free(struct outline *outline)
{
    for (size_t i = 0; i < outline->n; i++)
        free(outline->tensors[i]);
    free(outline->tensors);
    free(outline->last_name);
}

/* A folder is planned from config.json alone, so its weights need not have been downloaded. */
static int build_folder(const char *folder, struct config *config, struct outline *outline,
                        struct program *program, struct error *error)
{
    int r = config_load(folder, config, error);
    if (r < 0)
        return r;
    outline->format = config->format;
    struct tensor_source source = {has_tensor, get_tensor, outline};
    return llama_build(config, &source, config->n_vocab, program, error);
}

static int build_gguf(const char *path, struct config *config, struct gguf_model **gguf,
                      struct program *program, struct error *error)
{
    int r = model_open_gguf(path, gguf, config, error);
    if (r < 0)
        return r;
    return gguf_model_build(*gguf, config, config->n_vocab, program, error);
}

static int measure(struct request *request, struct error *error)
{
    struct plan *plan = request->own;
    CLEANUP(freep) char *path = NULL;
    CLEANUP(config_free) struct config config = {0};
    CLEANUP(outline_free) struct outline outline = {0};
    CLEANUP(gguf_model_closep) struct gguf_model *gguf = NULL;
    CLEANUP(program_free) struct program program = {0};
    int r = catalog_resolve(request->model_name, &path, error);
    if (r < 0)
        return r;
    r = file_is_folder(path) ? build_folder(path, &config, &outline, &program, error)
                             : build_gguf(path, &config, &gguf, &program, error);
    if (r < 0)
        return r;

    struct backend_config backend = runner_backend_config(&plan->settings, config.context);
    struct backend_needs needs = plan->settings.backend->measure(&program, &backend);
    plan->n_parameters = program_n_parameters(&program);
    plan->attention = config.attention;
    plan->n_layers = config.n_layers;
    plan->model_context = config.context;
    plan->weight_bytes = needs.weight_bytes;
    plan->page_bytes = needs.page_bytes;

    /* A card as it was before any model was loaded. */
    uint64_t host = runner_host_memory(), files = program_file_bytes(&program);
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
