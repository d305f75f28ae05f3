#include "daemon/ops/status.h"

#include "common/base/clock.h"
#include "common/base/encoding.h"

enum { REQUESTS_SHOWN = 256 };

void status_write_path(struct writer *writer, const char *key, const char *path)
{
    CLEANUP(buf_free) struct buf text = {0};
    buf_add_string(&text, path);
    encoding_sanitize_utf8(&text);
    writer_text(writer, key, buf_string(&text), text.size);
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

static void write_card(struct writer *writer, const struct server *server, int64_t busy_ns)
{
    const struct backend_device *card = &server->compute->card;
    if (!card->total_bytes)
        return;
    writer_open_map(writer, "device");
    writer_int(writer, "index", server->options->device);
    status_write_path(writer, "name", card->name);
    writer_unsigned(writer, "memory_bytes", card->total_bytes);
    writer_int(writer, "busy_ms", busy_ns / NS_PER_MS);
    writer_double(writer, "busy",
                  round(1e4 * (double)busy_ns / (double)(clock_ns() - server->start_ns)) / 1e4);
    writer_close(writer);
}

struct tenant_usage status_usage(const struct server *server, const struct tenant *tenant)
{
    struct engine_status engine = engine_status(server->engine, &tenant->account);
    struct tenant_usage usage = {
        .bytes = {0, engine.tiers[TIER_RAM].bytes, engine.tiers[TIER_DISK].bytes}};
    list_for_each (struct served_model, served, models_list(server->models), link) {
        if (!served->runner)
            continue;
        struct runner_status status =
            engine_runner_status(server->engine, served->runner, &tenant->account);
        usage.n_running += status.n_running;
        usage.n_waiting += status.n_waiting;
        usage.bytes[TIER_POOL] += status.pages.committed * served->runner->info.page_bytes;
    }
    return usage;
}

static void write_tenant(struct writer *writer, const struct request *request,
                         const struct tenant *tenant)
{
    const struct metrics *metrics = &tenant->metrics;
    struct tenant_usage usage = status_usage(request->server, tenant);
    writer_open_map(writer, NULL);
    writer_string(writer, "name", tenant->name);
    writer_unsigned(writer, "uid", tenant->uid);
    writer_int(writer, "weight", tenant->quota.weight);
    writer_int(writer, "connections", tenant->n_connections);
    writer_int(writer, "requests", tenant->n_requests - (tenant == request->tenant));
    writer_int(writer, "running", usage.n_running);
    writer_int(writer, "waiting", usage.n_waiting);
    writer_unsigned(writer, "prompt_tokens", metrics->n_prompt_tokens);
    writer_unsigned(writer, "cached_tokens",
                    metrics->n_hit_tokens[TIER_POOL] + metrics->n_hit_tokens[TIER_RAM] +
                        metrics->n_hit_tokens[TIER_DISK]);
    writer_unsigned(writer, "output_tokens", metrics->n_output_tokens);
    writer_unsigned(writer, "pool_bytes", usage.bytes[TIER_POOL]);
    writer_unsigned(writer, "pinned_bytes", tenant->account.pinned_bytes);
    writer_unsigned(writer, "ram_bytes", usage.bytes[TIER_RAM]);
    writer_unsigned(writer, "disk_bytes", usage.bytes[TIER_DISK]);
    writer_close(writer);
}

static const char *state_of(const struct request *request)
{
    if (request->state != REQUEST_RUNNING)
        return "other";
    if (request->paused || (request->connection && request->connection->congested))
        return "paused";
    return request->generation.first_token_ns ? "decode"
           : request->generation.is_admitted  ? "prefill"
                                              : "waiting";
}

static void write_request(struct writer *writer, const struct request *request)
{
    static const char *const priorities[] = {PRIORITY_NAMES};
    writer_open_map(writer, NULL);
    writer_string(writer, "tenant", request->tenant->name);
    writer_string(writer, "op", request->op);
    if (request->served)
        writer_string(writer, "model", request->served->name);
    else
        writer_null(writer, "model");
    writer_string(writer, "state", state_of(request));
    writer_string(writer, "priority", priorities[request->priority]);
    writer_int(writer, "age_ms", (clock_ns() - request->arrival_ns) / NS_PER_MS);
    writer_unsigned(writer, "prompt_tokens", request->generation.n_prompt);
    writer_unsigned(writer, "output_tokens", request->generation.tokens.n);
    writer_close(writer);
}

static void write_users(struct writer *writer, const struct request *request)
{
    writer_open_array(writer, "tenants");
    list_for_each (struct tenant, tenant, &request->server->tenants, link)
        if (request_may_see(request, tenant))
            write_tenant(writer, request, tenant);
    writer_close(writer);

    int n = 0;
    writer_open_array(writer, "requests");
    list_for_each (struct request, other, requests_list(request->server->requests), in_all)
        if (other->connection && !other->class->is_brief &&
            request_may_see(request, other->tenant) && n++ < REQUESTS_SHOWN)
            write_request(writer, other);
    writer_close(writer);
}

static void write_speculation(struct writer *writer, const struct request *request)
{
    uint64_t n_drafted = 0, n_accepted = 0;
    list_for_each (struct tenant, tenant, &request->server->tenants, link) {
        if (request_may_see(request, tenant)) {
            n_drafted += tenant->metrics.n_drafted_tokens;
            n_accepted += tenant->metrics.n_accepted_tokens;
        }
    }
    writer_string(writer, "speculate", request->server->options->speculate);
    writer_unsigned(writer, "drafted_tokens", n_drafted);
    writer_unsigned(writer, "accepted_tokens", n_accepted);
}

static void write_models(struct writer *writer, const struct request *request)
{
    const struct server *server = request->server;
    writer_open_array(writer, "available");
    for (int i = 0; i < MAX(server->settings->n_models, 1); i++)
        status_write_path(writer, NULL,
                          i ? server->settings->models[i] : models_default_name(server->models));
    writer_close(writer);

    struct runner_status total = {0};
    size_t default_page_bytes = 0;
    writer_open_array(writer, "models");
    list_for_each (struct served_model, served, models_list(server->models), link) {
        if (!served->runner)
            continue;
        const struct runner_info *info = &served->runner->info;
        struct runner_status status =
            engine_runner_status(server->engine, served->runner, request_view(request));
        total.n_running += status.n_running;
        total.n_waiting += status.n_waiting;
        total.n_preemptions += status.n_preemptions;
        if (served->is_asleep)
            continue;

        writer_open_map(writer, NULL);
        writer_string(writer, "name", served->name);
        status_write_path(writer, "folder", served->model->weights_path);
        if (strcmp(served->model->path, served->model->weights_path) != 0)
            status_write_path(writer, "manifest", served->model->path);
        writer_string(writer, "architecture", served->model->config.family);
        writer_int(writer, "context", info->context);
        writer_unsigned(writer, "weight_bytes", info->weight_bytes);
        if (server->compute->card.total_bytes)
            writer_unsigned(writer, "scratch_bytes", info->scratch_bytes);
        write_load(writer, &status);
        write_pages(writer, status.pages, info->page_bytes);
        writer_close(writer);

        if (served == models_default(server->models)) {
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
    const struct server *server = request->server;
    const struct runner_config *config = &server->compute->runner;
    struct writer writer;
    connection_begin(&writer, request_recipient(request), "done");
    writer_string(&writer, "version", PACKAGE_VERSION);
    writer_int(&writer, "pid", getpid());
    writer_int(&writer, "uptime_ms", (clock_ns() - server->start_ns) / NS_PER_MS);
    status_write_path(&writer, "socket", server->listener.path);
    status_write_path(&writer, "state_dir", server->state_dir);
    writer_string(&writer, "backend", config->backend->name);
    writer_string(&writer, "isa", config->isa);
    writer_int(&writer, "threads", config->n_threads);
    writer_string(&writer, "weights", server->options->weights);
    writer_string(&writer, "kv_type", server->options->kv_type);
    writer_string(&writer, "eviction", server->options->eviction);
    writer_unsigned(&writer, "kv_memory_bytes", config->kv_bytes);
    status_write_path(&writer, "model", models_default_name(server->models));
    writer_bool(&writer, "stopping", server->draining);
    writer_bool(&writer, "shared", server->options->shared);
    writer_bool(&writer, "admin", request->is_admin);
    if (request->is_admin)
        writer_unsigned(&writer, "steps", engine_steps(server->engine));
    write_speculation(&writer, request);
    write_users(&writer, request);
    write_models(&writer, request);
    struct engine_status status = engine_status(server->engine, request_view(request));
    write_card(&writer, server, status.busy_ns);
    status_write_tiers(&writer, &status);
    request_answer(request, &writer);
}

/* An errand's answer costs up to a step, but comes after those of the requests that have ended. */
static void proceed(struct request *request)
{
    if (engine_stats_are_current(request->server->engine))
        send_status(request);
    else
        request_send_cache_command(request, (struct cache_command){.kind = CACHE_COMMAND_PINS},
                                   send_status);
}

const struct request_class status_class = {
    .need = NEED_STARTUP, .proceed = proceed, .is_brief = true};
