#include "daemon/ops/cache_list.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "daemon/expiry/expiry.h"
#include "daemon/ops/classes.h"
#include "daemon/ops/status.h"
#include "libkv/cache/retention.h"
#include "libkv/session/stored_keys.h"

struct listing {
    struct stored_pin *pins;
    size_t n;
    struct buf pin_sizes;
    struct key_summaries keys;
    struct expiry_wait wait;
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

static int read_pins_and_keys(struct request *request, struct error *error)
{
    struct store *store = request->tenant->store;
    int r = read_pins(request, error);
    if (r < 0 || !store_exists(store))
        return r;
    store_begin(store, false);
    stored_keys_list(store, &((struct listing *)request->own)->keys);
    return store_end(store, error);
}

static void destroy_listing(struct request *request)
{
    struct listing *listing = request->own;
    for (size_t i = 0; i < listing->n; i++)
        stored_pin_free(&listing->pins[i]);
    free(listing->pins);
    buf_free(&listing->pin_sizes);
    key_summaries_free(&listing->keys);
    expiry_stop_waiting(&listing->wait);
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

static void write_expiry(struct writer *writer, const struct server *server, int64_t used_ms)
{
    if (used_ms && server->options->kv_ttl_ms)
        writer_int(writer, "expires_ms", used_ms + server->options->kv_ttl_ms);
    else
        writer_null(writer, "expires_ms");
}

/* `page_bytes` has the size on disk of each page that the key holds. */
static void write_key(struct writer *writer, const struct server *server,
                      const struct key_summary *key, const uint64_t *page_bytes)
{
    uint64_t n_pages = 0, bytes = key->in_memory ? 0 : key->reply_bytes;
    for (size_t i = 0; i < key->pages.n; i++) {
        n_pages += page_bytes[i] > 0;
        bytes += page_bytes[i];
    }
    writer_open_map(writer, NULL);
    if (key->name)
        writer_string(writer, "name", key->name);
    else
        writer_null(writer, "name");
    writer_bool(writer, "in_memory", key->in_memory);
    writer_int(writer, "replies", key->n_replies);
    writer_unsigned(writer, "pages", n_pages);
    writer_unsigned(writer, "bytes", bytes);
    writer_int(writer, "used_ms", key->used_ms);
    write_expiry(writer, server, key->used_ms);
    writer_close(writer);
}

static void write_expiring(struct writer *writer, const struct request *request)
{
    const struct key_summaries *keys = &((struct listing *)request->own)->keys;
    const struct disk_measure *measure = (struct disk_measure *)request->answer.record.data;
    writer_open_array(writer, "keys");
    for (size_t i = 0, first = 0; i < keys->n; first += keys->items[i++].pages.n)
        write_key(writer, request->server, &keys->items[i], &measure->key_bytes[first]);
    writer_close(writer);
    writer_open_map(writer, "plain");
    writer_unsigned(writer, "pages", measure->n_pages);
    writer_unsigned(writer, "bytes", measure->bytes);
    write_expiry(writer, request->server, measure->newest_ms);
    writer_close(writer);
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
        if (stored_pin_has_expired(pin))
            continue;
        writer_open_map(&done, NULL);
        cache_write_pin(&done, server, pin, resident_bytes(&listing->pin_sizes, pin->id));
        writer_close(&done);
    }
    writer_close(&done);
    write_expiring(&done, request);
    writer_unsigned(&done, "pin_bytes", status.pinned_bytes);
    uint64_t budget = served && served->runner ? served->runner->info.pin_bytes
                                               : server->compute->runner.pin_bytes;
    writer_unsigned(&done, "pin_budget_bytes", MIN(budget, request->tenant->quota.pinned_bytes));
    status_write_tiers(&done, &status);
    request_answer(request, &done);
}

static void measure_disk(struct request *request)
{
    struct listing *listing = request->own;
    listing->pin_sizes = request->answer.record;
    request->answer.record = (struct buf){0};
    memory_keys_list(&request->tenant->memory_keys, &listing->keys);
    struct cache_command command = {.kind = CACHE_COMMAND_MEASURE};
    for (size_t i = 0; i < listing->keys.n; i++) {
        const struct key_summary *key = &listing->keys.items[i];
        for (size_t j = 0; j < key->pages.n; j++)
            keys_add(&command.keys, &key->pages.items[j]);
        /* The key may be another daemon's, or from a restored backup. */
        expiry_note_key(request->server, request->tenant, key->used_ms);
    }
    request_send_cache_command(request, command, send_list);
}

static void measure_pins(struct request *request)
{
    request_send_cache_command(request, (struct cache_command){.kind = CACHE_COMMAND_PINS},
                               measure_disk);
}

static void read_list(struct request *request)
{
    request_run(request, LANE_STORE, read_pins_and_keys, measure_pins);
}

static void start_list(struct request *request)
{
    expiry_wait(&((struct listing *)request->own)->wait, request, read_list);
}

const struct request_class cache_list_class = {
    .start = start_list, .own_size = sizeof(struct listing), .destroy = destroy_listing};

static void review(struct request *request)
{
    const struct listing *listing = request->own;
    struct server *server = request->server;
    int64_t next_ms = INT64_MAX;
    request->tenant->may_have_published = false;
    for (size_t i = 0; i < listing->n; i++) {
        const struct stored_pin *pin = &listing->pins[i];
        request->tenant->may_have_published |= pin->published;
        if (stored_pin_has_expired(pin)) {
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
        if (server->options->shared && tenant->may_have_published)
            request->restoring = models_hold(served);
        request->model_name = model ? xstrdup(model) : NULL;
        request_run(request, LANE_STORE, read_pins, review);
    }
}
