#include "daemon/session/cache.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "daemon/session/classes.h"
#include "daemon/status.h"
#include "session/recall.h"

struct listing {
    struct stored_pin *pins;
    size_t n;
};

static int read_pins(struct request *request, struct error *error)
{
    struct listing *listing = request->own;
    struct store *store = request->tenant->store;
    if (!store_exists(store))
        return 0;
    store_begin(store, false);
    listing->n = store_list_pins(store, &listing->pins);
    return store_end(store, error);
}

static void destroy_listing(struct request *request)
{
    struct listing *listing = request->own;
    for (size_t i = 0; i < listing->n; i++)
        stored_pin_free(&listing->pins[i]);
    free(listing->pins);
}

static const char *model_of(const struct server *server, const struct stored_pin *pin)
{
    return pin->model ?: models_default_name(server->models);
}

void cache_write_pin(struct writer *writer, const struct server *server,
                     const struct stored_pin *pin, size_t bytes)
{
    writer_string(writer, "name", pin->name);
    writer_bool(writer, "session", pin->is_session);
    writer_bool(writer, "published", pin->published);
    status_write_path(writer, "model", model_of(server, pin));
    writer_int(writer, "tokens", pin->n_tokens);
    writer_unsigned(writer, "bytes", bytes);
    writer_bool(writer, "resident", bytes > 0);
    if (pin->expires_ms)
        writer_int(writer, "expires_ms", pin->expires_ms);
    else
        writer_null(writer, "expires_ms");
}

static size_t resident_bytes(const struct buf *sizes, int64_t id)
{
    const struct pin_size *all = (const struct pin_size *)sizes->data;
    for (size_t i = 0; i < sizes->size / sizeof *all; i++)
        if (all[i].id == id)
            return all[i].bytes;
    return 0;
}

static void send_list(struct request *request)
{
    const struct listing *listing = request->own;
    const struct server *server = request->server;
    const struct served_model *served = models_default(server->models);
    struct engine_status status = engine_status(server->engine, &request->tenant->account);
    struct writer done;
    connection_begin(&done, request_recipient(request), "done");
    writer_open_array(&done, "pins");
    for (size_t i = 0; i < listing->n; i++) {
        const struct stored_pin *pin = &listing->pins[i];
        if (stored_pin_is_due(pin))
            continue;
        writer_open_map(&done, NULL);
        cache_write_pin(&done, server, pin, resident_bytes(&request->answer.record, pin->id));
        writer_close(&done);
    }
    writer_close(&done);
    writer_unsigned(&done, "pin_bytes", status.pinned_bytes);
    uint64_t budget = served && served->runner ? served->runner->info.pin_bytes
                                               : server->compute->runner.pin_bytes;
    writer_unsigned(&done, "pin_budget_bytes", MIN(budget, request->tenant->quota.pinned_bytes));
    status_write_tiers(&done, &status);
    request_answer(request, &done);
}

static void ask_sizes(struct request *request)
{
    request_send_errand(request, (struct errand){.kind = ERRAND_PINS}, send_list);
}

static void start_list(struct request *request)
{
    request_run(request, LANE_STORE, read_pins, ask_sizes);
}

const struct request_class cache_list_class = {
    .start = start_list, .own_size = sizeof(struct listing), .destroy = destroy_listing};

static void review(struct request *request)
{
    const struct listing *listing = request->own;
    struct server *server = request->server;
    int64_t next_ms = INT64_MAX;
    for (size_t i = 0; i < listing->n; i++) {
        const struct stored_pin *pin = &listing->pins[i];
        if (stored_pin_is_due(pin)) {
            cache_pin_expire(server, request->tenant, pin->name);
            continue;
        }
        next_ms = MIN(next_ms, pin->expires_ms ?: INT64_MAX);
        if (!request->model_name || strcmp(model_of(server, pin), request->model_name) != 0)
            continue;
        if (pin->is_session)
            session_pin_again(server, request->tenant, pin->name);
        else
            cache_pin_again(server, request->tenant, pin->name,
                            pin->published ? request->restoring : NULL);
    }
    if (next_ms < INT64_MAX)
        server_review_pins_in(server, next_ms - clock_unix_ms());
    request_end(request);
}

void cache_review_pins(struct server *server, const char *model, struct served_model *served)
{
    list_for_each (struct tenant, tenant, &server->tenants, link) {
        struct request *request = request_new_own(server, tenant, &cache_list_class);
        if (!request) {
            server_review_pins_in(server, INT64_MAX);
            return;
        }
        request->restoring = models_hold(server->options->shared ? served : NULL);
        request->model_name = model ? xstrdup(model) : NULL;
        request_run(request, LANE_STORE, read_pins, review);
    }
}

static void send_cleared(struct request *request)
{
    struct writer done;
    connection_begin(&done, request_recipient(request), "done");
    writer_int(&done, "pages", request->answer.count);
    request_answer(request, &done);
}

static void clear(struct request *request)
{
    struct errand errand = {ERRAND_CLEAR, .all = params_flag(&request->params, PARAM_ALL, false)};
    request_send_errand(request, errand, send_cleared);
}

/* Their pages are about to go with all the others. */
static int forget_keys(struct request *request, struct error *error)
{
    struct store *store = request->tenant->store;
    CLEANUP(keys_free) struct keys orphans = {0};
    if (!store_exists(store))
        return 0;
    store_begin(store, true);
    recall_trim(store, 0, &orphans);
    store_scrub_at_end(store);
    if (store_end(store, error) < 0)
        request_warn(request, "what cache keys recall was not cleared: %s", error->message);
    return 0;
}

static void start_clear(struct request *request)
{
    if (params_flag(&request->params, PARAM_ALL, false))
        request_run(request, LANE_STORE, forget_keys, clear);
    else
        clear(request);
}

const struct request_class cache_clear_class = {.start = start_clear};
