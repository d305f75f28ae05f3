/* `cache_list`: the tenant's pins and cache keys, and what it has in each tier. */
#include "daemon/expiry/expiry.h"
#include "daemon/ops/status.h"
#include "daemon/sessions/pinning.h"
#include "libkv/cache/retention.h"
#include "libkv/session/stored_keys.h"

struct cache_list {
    struct expiry_wait wait;
    struct pin_list pins;
    struct buf pin_sizes; /* an array of struct pin_size */
    struct key_summaries keys;
};

static size_t resident_bytes(const struct buf *sizes, int64_t id)
{
    const struct pin_size *all = (const struct pin_size *)sizes->data;
    for (size_t i = 0; i < sizes->size / sizeof *all; i++)
        if (all[i].id == id)
            return all[i].bytes;
    return 0;
}

static void write_expiry(struct writer *writer, const struct daemon *daemon, int64_t used_ms)
{
    if (used_ms && daemon->options->kv_ttl_ms)
        writer_int(writer, "expires_ms", used_ms + daemon->options->kv_ttl_ms);
    else
        writer_null(writer, "expires_ms");
}

/* `page_bytes` has the size on disk of each page that the key holds. */
static void write_key(struct writer *writer, const struct daemon *daemon,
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
    write_expiry(writer, daemon, key->used_ms);
    writer_close(writer);
}

static void write_keys_and_plain_pages(struct writer *writer, const struct request *request)
{
    const struct key_summaries *keys = &((struct cache_list *)request->state)->keys;
    const struct disk_measure *measure = (struct disk_measure *)request->answer.record.data;
    writer_open_array(writer, "keys");
    for (size_t i = 0, first = 0; i < keys->n; first += keys->items[i++].pages.n)
        write_key(writer, request->daemon, &keys->items[i], &measure->key_bytes[first]);
    writer_close(writer);
    writer_open_map(writer, "plain");
    writer_unsigned(writer, "pages", measure->n_pages);
    writer_unsigned(writer, "bytes", measure->bytes);
    write_expiry(writer, request->daemon, measure->newest_ms);
    writer_close(writer);
}

static void answer(struct request *request)
{
    const struct cache_list *listing = request->state;
    const struct daemon *daemon = request->daemon;
    const struct served_model *served = models_default(daemon->models);
    struct engine_status status = engine_status(daemon->engine, &request->tenant->account);
    struct writer done;
    request_begin(request, &done, "done");
    writer_open_array(&done, "pins");
    for (size_t i = 0; i < listing->pins.n; i++) {
        const struct stored_pin *pin = &listing->pins.items[i];
        if (stored_pin_has_expired(pin))
            continue;
        writer_open_map(&done, NULL);
        pin_write(&done, daemon, pin, resident_bytes(&listing->pin_sizes, pin->id));
        writer_close(&done);
    }
    writer_close(&done);
    write_keys_and_plain_pages(&done, request);
    writer_unsigned(&done, "pin_bytes", status.pinned_bytes);
    uint64_t budget = served && served->runner ? served->runner->info.pin_bytes
                                               : daemon->compute->runner.pin_bytes;
    writer_unsigned(&done, "pin_budget_bytes", MIN(budget, request->tenant->quota.pinned_bytes));
    status_write_tiers(&done, &status);
    request_answer(request, &done);
}

static void measure_disk(struct request *request)
{
    struct cache_list *listing = request->state;
    listing->pin_sizes = request->answer.record;
    request->answer.record = (struct buf){0};
    memory_keys_list(&request->tenant->memory_keys, &listing->keys);
    struct cache_command command = {.kind = CACHE_COMMAND_MEASURE};
    for (size_t i = 0; i < listing->keys.n; i++) {
        const struct key_summary *key = &listing->keys.items[i];
        for (size_t j = 0; j < key->pages.n; j++)
            keys_add(&command.keys, &key->pages.items[j]);
        /* Expiry may not know this key, if another daemon stored it or a backup brought it. */
        expiry_note_key(request->daemon, request->tenant, key->used_ms);
    }
    request_send_cache_command(request, command, answer);
}

static void measure_pins(struct request *request)
{
    request_send_cache_command(request, (struct cache_command){.kind = CACHE_COMMAND_PINS},
                               measure_disk);
}

static int read_pins_and_keys(struct request *request, struct error *error)
{
    struct cache_list *listing = request->state;
    struct store *store = request->tenant->store;
    int r = pin_list_read(&listing->pins, store, error);
    if (r < 0 || !store_exists(store))
        return r;
    store_begin(store, false);
    stored_keys_list(store, &listing->keys);
    return store_end(store, error);
}

static void read_store(struct request *request)
{
    request_run(request, WORKER_STORE, read_pins_and_keys, measure_pins);
}

/* Waits for any sweep that is due, so that nothing expired is listed. */
static void start(struct request *request)
{
    struct cache_list *listing = request->state;
    expiry_wait(&listing->wait, request, read_store);
}

static void destroy(struct request *request)
{
    struct cache_list *listing = request->state;
    expiry_stop_waiting(&listing->wait);
    pin_list_free(&listing->pins);
    buf_free(&listing->pin_sizes);
    key_summaries_free(&listing->keys);
}

const struct operation cache_list_op = {
    .name = "cache_list",
    .state_size = sizeof(struct cache_list),
    .destroy = destroy,
    .start = start,
};
