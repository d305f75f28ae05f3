/* `cache_unpin`: removes a prefix's pin, and erases the KV pages that nothing else holds. */
#include <errno.h>

#include "common/base/alloc.h"
#include "daemon/ops/pins.h"
#include "daemon/request/start.h"
#include "daemon/sessions/lock.h"
#include "daemon/sessions/orphans.h"
#include "daemon/sessions/pinning.h"
#include "libkv/session/holds.h"

static const struct param keys[] = {
    {"name", PARAM_NAME, .one_of = true},
    {0},
};

struct cache_unpin {
    struct name_lock lock;
    int64_t removed_id; /* or 0 */
    struct orphans orphans;
};

/* An internal request is for a pin that had expired, but may have been renewed or removed since. */
static int remove_pin(struct request *request, struct error *error)
{
    struct cache_unpin *self = request->state;
    struct store *store = request->tenant->store;
    CLEANUP(stored_pin_free) struct stored_pin pin = {0};
    store_begin(store, true);
    bool exists = store_load_pin(store, self->lock.name, &pin, NULL);
    if (exists && (!request->is_internal || stored_pin_has_expired(&pin))) {
        self->removed_id = pin.id;
        store_remove_pin(store, &pin);
        store_hold(store, pin.id, &(struct keys){0}, &self->orphans.keys);
    }
    int r = orphans_commit(request, &self->orphans, error);
    if (r >= 0 && !exists && !request->is_internal)
        return error_set(
            error, ENOENT,
            "there is no pin '%s'; see `kvctl cache list`, or for a session `kvctl session unpin`",
            self->lock.name);
    return r;
}

static void erase_pages(struct request *request)
{
    struct cache_unpin *self = request->state;
    models_unpublish(request->daemon->models, request->tenant, self->removed_id);
    orphans_erase(request, &self->orphans, self->removed_id, request_answer_empty);
}

static void on_locked(struct request *request)
{
    request->committed = true;
    request_run(request, WORKER_STORE, remove_pin, erase_pages);
}

/* Takes over `name`. */
static void lock_name(struct request *request, char *name)
{
    struct cache_unpin *self = request->state;
    self->lock.name = name;
    self->lock.is_pin = true;
    lock_acquire(request, on_locked);
}

static void start(struct request *request)
{
    lock_name(request, params_string(&request->params, "name"));
}

static void destroy(struct request *request)
{
    struct cache_unpin *self = request->state;
    orphans_dispose(request, &self->orphans, CACHE_COMMAND_ERASE);
    lock_release(&self->lock);
}

const struct operation cache_unpin_op = {
    .name = "cache_unpin",
    .keys = keys,
    .state_size = sizeof(struct cache_unpin),
    .destroy = destroy,
    .start = start,
    .log_failure = pin_log_failure,
};

void cache_unpin_expired(struct daemon *daemon, struct tenant *tenant, const char *name)
{
    struct request *request = request_new_internal(daemon, tenant, &cache_unpin_op);
    if (request)
        lock_name(request, xstrdup(name));
}
