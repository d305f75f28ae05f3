/* `cache_clear`: of one cache key, or of all keys and the pages that no session or pin holds. */
#include <errno.h>

#include "daemon/ops/classes.h"
#include "libkv/session/stored_keys.h"

struct clearing {
    char *key; /* or NULL */
    bool had_key;
    struct keys orphans;
    int store_result; /* Pages go even if the store fails. */
    struct error store_error;
};

static void answer(struct request *request)
{
    struct clearing *clearing = request->own;
    struct error *error = &clearing->store_error;
    int r = clearing->store_result;
    if (r < 0)
        error_prepend(error, "the replies under cache keys were not cleared");
    else if (clearing->key && !clearing->had_key && request->answer.count == 0)
        r = error_set(error, ENOENT, "there is no cache key '%s'; see `kvctl cache list`",
                      clearing->key);
    if (r < 0) {
        request_fail(request, r, error->message);
        return;
    }
    struct writer done;
    connection_begin(&done, request_recipient(request), "done");
    writer_int(&done, "pages", request->answer.count);
    request_answer(request, &done);
}

static void erase_pages(struct request *request)
{
    struct clearing *clearing = request->own;
    struct cache_command command = {CACHE_COMMAND_CLEAR, .keys = keys_copy(&clearing->orphans),
                                    .all = params_flag(&request->params, PARAM_ALL, false)};
    if (clearing->key) {
        command.kind = CACHE_COMMAND_ERASE;
        command.owner = reply_cache_owner(clearing->key);
        clearing->had_key |= memory_keys_remove(&request->tenant->memory_keys, clearing->key);
    } else {
        memory_keys_free(&request->tenant->memory_keys);
    }
    request_send_cache_command(request, command, answer);
}

static int remove_keys(struct request *request, struct error *error)
{
    struct clearing *clearing = request->own;
    struct store *store = request->tenant->store;
    if (!store_exists(store))
        return 0;
    store_begin(store, false); /* so that a full disk is no obstacle where there is no key */
    bool has_keys = stored_keys_exist(store);
    if ((clearing->store_result = store_end(store, &clearing->store_error)) < 0 || !has_keys)
        return 0;
    store_begin(store, true);
    clearing->had_key = stored_keys_remove(store, clearing->key, &clearing->orphans);
    clearing->store_result = store_end(store, &clearing->store_error);
    if (clearing->store_result < 0) /* Sessions may hold them. */
        keys_free(&clearing->orphans);
    return 0;
}

static void start_removing(struct request *request)
{
    request_run(request, LANE_STORE, remove_keys, erase_pages);
}

static void start(struct request *request)
{
    ((struct clearing *)request->own)->key = params_string(&request->params, PARAM_CACHE_KEY);
    request->committed = true;
    /* On a full disk, pages first make room for the store's journal. */
    request_send_cache_command(request, (struct cache_command){.kind = CACHE_COMMAND_TRIM},
                               start_removing);
}

static void destroy(struct request *request)
{
    struct clearing *clearing = request->own;
    free(clearing->key);
    keys_free(&clearing->orphans);
}

const struct request_class cache_clear_class = {
    .start = start, .own_size = sizeof(struct clearing), .destroy = destroy};
