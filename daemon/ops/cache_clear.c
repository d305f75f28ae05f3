/* `cache_clear`: removes one cache key, or every key and the pages that no session or pin holds. */
#include <errno.h>

#include "daemon/request/request.h"
#include "libkv/session/stored_keys.h"

static const struct param keys[] = {
    {"cache_key", PARAM_NAME, .excludes = NAMES("all")},
    {"all", PARAM_BOOL},
    {0},
};

struct cache_clear {
    char *key; /* or NULL */
    bool had_key;
    struct keys orphans;
    int store_result; /* Pages are erased even if the store fails. */
    struct error store_error;
};

static void answer(struct request *request)
{
    struct cache_clear *self = request->state;
    struct error *error = &self->store_error;
    int r = self->store_result;
    if (r < 0)
        error_prepend(error, "the replies under cache keys were not cleared");
    else if (self->key && !self->had_key && request->answer.count == 0)
        r = error_set(error, ENOENT, "there is no cache key '%s'; see `kvctl cache list`",
                      self->key);
    if (r < 0) {
        request_fail(request, r, error->message);
        return;
    }
    struct writer done;
    request_begin(request, &done, "done");
    writer_int(&done, "pages", request->answer.count);
    request_answer(request, &done);
}

static void erase_pages(struct request *request)
{
    struct cache_clear *self = request->state;
    struct cache_command command = {CACHE_COMMAND_CLEAR, .keys = keys_copy(&self->orphans),
                                    .all = params_bool(&request->params, "all", false)};
    if (self->key) {
        command.kind = CACHE_COMMAND_ERASE;
        command.owner = reply_cache_owner(self->key);
        self->had_key |= memory_keys_remove(&request->tenant->memory_keys, self->key);
    } else {
        memory_keys_free(&request->tenant->memory_keys);
    }
    request_send_cache_command(request, command, answer);
}

static int remove_keys(struct request *request, struct error *error)
{
    struct cache_clear *self = request->state;
    struct store *store = request->tenant->store;
    if (!store_exists(store))
        return 0;
    /* Look before writing, so that a full disk does not fail a request with no key to remove. */
    store_begin(store, false);
    bool has_keys = stored_keys_exist(store);
    if ((self->store_result = store_end(store, &self->store_error)) < 0 || !has_keys)
        return 0;
    store_begin(store, true);
    self->had_key = stored_keys_remove(store, self->key, &self->orphans);
    self->store_result = store_end(store, &self->store_error);
    if (self->store_result < 0) /* Sessions may hold these pages too. */
        keys_free(&self->orphans);
    return 0;
}

static void start_removing(struct request *request)
{
    request_run(request, WORKER_STORE, remove_keys, erase_pages);
}

static void start(struct request *request)
{
    ((struct cache_clear *)request->state)->key = params_string(&request->params, "cache_key");
    request->committed = true;
    /* On a full disk, cached pages must first make room for the store's journal. */
    request_send_cache_command(request, (struct cache_command){.kind = CACHE_COMMAND_TRIM},
                               start_removing);
}

static void destroy(struct request *request)
{
    struct cache_clear *self = request->state;
    free(self->key);
    keys_free(&self->orphans);
}

const struct operation cache_clear_op = {
    .name = "cache_clear",
    .keys = keys,
    .state_size = sizeof(struct cache_clear),
    .destroy = destroy,
    .start = start,
};
