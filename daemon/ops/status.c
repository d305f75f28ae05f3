/* `status`: the daemon's settings, load, models and requests. A tenant is shown only its own. */
#include "daemon/ops/status.h"

#include "common/base/clock.h"
#include "daemon/models/tenant_load.h"
#include "daemon/net/convert.h"
#include "daemon/request/generation.h"
#include "daemon/request/table.h"

enum { REQUESTS_SHOWN = 256 };

/* Whose pages and load the request is shown: its tenant's, or NULL for everyone's. */
static const struct account *visible_account(const struct request *request)
{
    return request->is_admin ? NULL : &request->tenant->account;
}

static void write_load(struct writer *writer, const struct runner_status *status)
{
    writer_int(writer, "running", status->n_running);
    writer_int(writer, "waiting", status->n_waiting);
    writer_unsigned(writer, "preemptions", status->n_preemptions);
}

static void write_pages(struct writer *writer, struct cache_counts pages, size_t page_bytes)
{
    writer_open_map(writer, "kv");
    writer_int(writer, "page_tokens", PAGE_TOKENS);
    writer_int(writer, "pages", pages.pages);
    writer_int(writer, "free", pages.free);
    writer_int(writer, "cached", pages.cached);
    writer_int(writer, "pinned", pages.pinned);
    writer_int(writer, "active", pages.active);
    writer_unsigned(writer, "page_bytes", page_bytes);
    writer_unsigned(writer, "committed_bytes", pages.committed * page_bytes);
    writer_close(writer);
}

void status_write_tiers(struct writer *writer, const struct engine_status *status)
{
    writer_open_map(writer, "tiers");
    for (enum tier tier = TIER_RAM; tier < N_TIERS; tier++) {
        writer_open_map(writer, tier == TIER_RAM ? "ram" : "disk");
        writer_unsigned(writer, "pages", status->tiers[tier].n_pages);
        writer_unsigned(writer, "bytes", status->tiers[tier].bytes);
        writer_unsigned(writer, "budget_bytes", status->tiers[tier].budget);
        writer_close(writer);
    }
    writer_close(writer);
}

static void write_gpu(struct writer *writer, const struct daemon *daemon, int64_t busy_ns)
{
    const struct backend_device *gpu = &daemon->compute->gpu;
    if (!gpu->total_bytes)
        return;
    writer_open_map(writer, "device");
    writer_int(writer, "index", daemon->options->device);
    convert_path(writer, "name", gpu->name);
    writer_unsigned(writer, "memory_bytes", gpu->total_bytes);
    writer_int(writer, "busy_ms", busy_ns / NS_PER_MS);
    writer_double(writer, "busy",
                  round(1e4 * (double)busy_ns / (double)(clock_ns() - daemon->start_ns)) / 1e4);
    writer_close(writer);
}

static void write_tenant(struct writer *writer, const struct request *request,
                         const struct tenant *tenant)
{
    const struct metrics *metrics = &tenant->metrics;
    struct tenant_load load = tenant_load(request->daemon, tenant);
    writer_open_map(writer, NULL);
    writer_string(writer, "name", tenant->name);
    writer_unsigned(writer, "uid", tenant->uid);
    writer_int(writer, "weight", tenant->quota.weight);
    writer_int(writer, "connections", tenant->n_connections);
    writer_int(writer, "requests", tenant->n_requests - (tenant == request->tenant));
    writer_int(writer, "running", load.n_running);
    writer_int(writer, "waiting", load.n_waiting);
    writer_unsigned(writer, "prompt_tokens", metrics->n_prompt_tokens);
    writer_unsigned(writer, "cached_tokens",
                    metrics->n_hit_tokens[TIER_POOL] + metrics->n_hit_tokens[TIER_RAM] +
                        metrics->n_hit_tokens[TIER_DISK]);
    writer_unsigned(writer, "output_tokens", metrics->n_output_tokens);
    writer_unsigned(writer, "pool_bytes", load.bytes[TIER_POOL]);
    writer_unsigned(writer, "pinned_bytes", tenant->account.pinned_bytes);
    writer_unsigned(writer, "ram_bytes", load.bytes[TIER_RAM]);
    writer_unsigned(writer, "disk_bytes", load.bytes[TIER_DISK]);
    writer_close(writer);
}

static const char *state_of(const struct request *request)
{
    if (request->phase != REQUEST_RUNNING)
        return "other";
    if (request_is_paused(request))
        return "paused";
    return request->generation->first_token_ns ? "decode"
           : request->generation->is_admitted  ? "prefill"
                                               : "waiting";
}

static void write_request(struct writer *writer, const struct request *request)
{
    static const char *const priorities[] = {PRIORITY_NAMES};
    static const struct generation no_job = {.priority = PRIORITY_NORMAL};
    const struct generation *generation = request->generation ?: &no_job;
    writer_open_map(writer, NULL);
    writer_string(writer, "tenant", request->tenant->name);
    writer_string(writer, "op", request->op->name);
    if (request->served)
        writer_string(writer, "model", request->served->name);
    else
        writer_null(writer, "model");
    writer_string(writer, "state", state_of(request));
    writer_string(writer, "priority", priorities[generation->priority]);
    writer_int(writer, "age_ms", (clock_ns() - request->arrival_ns) / NS_PER_MS);
    writer_unsigned(writer, "prompt_tokens", generation->n_prompt);
    writer_unsigned(writer, "output_tokens", generation->tokens.n);
    writer_close(writer);
}

static void write_tenants_and_requests(struct writer *writer, const struct request *request)
{
    writer_open_array(writer, "tenants");
    list_for_each (struct tenant, tenant, &request->daemon->tenants, link)
        if (request_may_see(request, tenant))
            write_tenant(writer, request, tenant);
    writer_close(writer);

    int n = 0;
    writer_open_array(writer, "requests");
    list_for_each (struct request, other, requests_list(request->daemon->requests), in_all)
        if (other->connection && !other->op->is_lightweight &&
            request_may_see(request, other->tenant) && n++ < REQUESTS_SHOWN)
            write_request(writer, other);
    writer_close(writer);
}

static void write_speculation(struct writer *writer, const struct request *request)
{
    uint64_t n_drafted = 0, n_accepted = 0;
    list_for_each (struct tenant, tenant, &request->daemon->tenants, link) {
        if (request_may_see(request, tenant)) {
            n_drafted += tenant->metrics.n_drafted_tokens;
            n_accepted += tenant->metrics.n_accepted_tokens;
        }
    }
    writer_string(writer, "speculate", request->daemon->options->speculate);
    writer_unsigned(writer, "drafted_tokens", n_drafted);
    writer_unsigned(writer, "accepted_tokens", n_accepted);
}

static void write_models(struct writer *writer, const struct request *request)
{
    const struct daemon *daemon = request->daemon;
    writer_open_array(writer, "available");
    for (int i = 0; i < MAX(daemon->settings->n_models, 1); i++)
        convert_path(writer, NULL,
                     i ? daemon->settings->models[i] : models_default_name(daemon->models));
    writer_close(writer);

    struct runner_status total = {0};
    size_t default_page_bytes = 0;
    writer_open_array(writer, "models");
    list_for_each (struct served_model, served, models_list(daemon->models), link) {
        if (!served->runner)
            continue;
        const struct runner_info *info = &served->runner->info;
        struct runner_status status =
            engine_runner_status(daemon->engine, served->runner, visible_account(request));
        total.n_running += status.n_running;
        total.n_waiting += status.n_waiting;
        total.n_preemptions += status.n_preemptions;
        if (served->is_asleep)
            continue;

        writer_open_map(writer, NULL);
        writer_string(writer, "name", served->name);
        convert_path(writer, "folder", served->model->weights_path);
        if (strcmp(served->model->path, served->model->weights_path) != 0)
            convert_path(writer, "manifest", served->model->path);
        writer_string(writer, "architecture", served->model->architecture.family);
        writer_int(writer, "context", info->context);
        writer_unsigned(writer, "weight_bytes", info->weight_bytes);
        if (daemon->compute->gpu.total_bytes)
            writer_unsigned(writer, "scratch_bytes", info->scratch_bytes);
        write_load(writer, &status);
        write_pages(writer, status.pages, info->page_bytes);
        writer_close(writer);

        if (served == models_default(daemon->models)) {
            total.pages = status.pages;
            default_page_bytes = info->page_bytes;
        }
    }
    writer_close(writer);
    write_load(writer, &total);
    write_pages(writer, total.pages, default_page_bytes);
}

static void send_status(struct request *request)
{
    const struct daemon *daemon = request->daemon;
    const struct runner_config *config = &daemon->compute->runner;
    struct writer writer;
    request_begin(request, &writer, "done");
    writer_string(&writer, "version", PACKAGE_VERSION);
    writer_int(&writer, "pid", getpid());
    writer_int(&writer, "uptime_ms", (clock_ns() - daemon->start_ns) / NS_PER_MS);
    convert_path(&writer, "socket", daemon->socket_path);
    convert_path(&writer, "state_dir", daemon->state_dir);
    writer_string(&writer, "backend", config->backend->name);
    writer_string(&writer, "isa", config->isa);
    writer_int(&writer, "threads", config->n_threads);
    writer_string(&writer, "weights", daemon->options->weights);
    writer_string(&writer, "kv_type", daemon->options->kv_type);
    writer_string(&writer, "eviction", daemon->options->eviction);
    writer_unsigned(&writer, "kv_memory_bytes", config->kv_bytes);
    convert_path(&writer, "model", models_default_name(daemon->models));
    writer_bool(&writer, "stopping", daemon->draining);
    writer_bool(&writer, "shared", daemon->options->shared);
    writer_bool(&writer, "admin", request->is_admin);
    if (request->is_admin)
        writer_unsigned(&writer, "steps", engine_steps(daemon->engine));
    write_speculation(&writer, request);
    write_tenants_and_requests(&writer, request);
    write_models(&writer, request);
    struct engine_status status = engine_status(daemon->engine, visible_account(request));
    write_gpu(&writer, daemon, status.busy_ns);
    status_write_tiers(&writer, &status);
    request_answer(request, &writer);
}

/* The engine's stats snapshot may lag behind cache commands that have been sent. In that case, send
 * a harmless command and wait for its answer, which takes up to one step. */
static void proceed(struct request *request)
{
    if (engine_stats_are_current(request->daemon->engine))
        send_status(request);
    else
        request_send_cache_command(request, (struct cache_command){.kind = CACHE_COMMAND_PINS},
                                   send_status);
}

const struct operation status_op = {
    .name = "status",
    .need = NEED_STARTUP,
    .proceed = proceed,
    .is_lightweight = true,
};
