#include "daemon/sessions/orphans.h"

#include "daemon/request/generation.h"
#include "libkv/session/holds.h"

int orphans_record_job(struct request *request, struct orphans *orphans, int64_t owner,
                       bool owner_exists, struct error *error)
{
    struct store *store = request->tenant->store;
    const struct keys *keys = &request->generation->result.keys;
    store_begin(store, owner_exists);
    if (owner_exists && store_has_owner(store, owner))
        store_hold(store, owner, keys, NULL);
    else
        store_find_orphans(store, keys, &orphans->keys);
    int r = store_end(store, error);
    orphans->are_uncertain = r < 0;
    return r;
}

int orphans_commit(struct request *request, struct orphans *orphans, struct error *error)
{
    int r = store_end(request->tenant->store, error);
    if (r >= 0)
        return r;
    keys_free(&orphans->keys);
    if (request->generation)
        orphans_record_job(request, orphans, 0, false, &(struct error){0});
    return r;
}

static struct keys take_keys(struct orphans *orphans)
{
    struct keys keys = orphans->keys;
    orphans->keys = (struct keys){0};
    return keys;
}

void orphans_dispose(const struct request *request, struct orphans *orphans,
                     enum cache_command_kind kind)
{
    if (orphans->are_uncertain)
        kind = CACHE_COMMAND_RELEASE;
    if (orphans->keys.n > 0)
        request_post_cache_command(request,
                                   (struct cache_command){kind, .keys = take_keys(orphans)});
    keys_free(&orphans->keys);
}

void orphans_erase(struct request *request, struct orphans *orphans, int64_t owner,
                   request_step *next)
{
    if (orphans->are_uncertain)
        orphans_dispose(request, orphans, CACHE_COMMAND_RELEASE);
    if (orphans->keys.n == 0 && !owner) {
        next(request);
        return;
    }
    struct cache_command command = {CACHE_COMMAND_ERASE, .owner = owner,
                                    .keys = take_keys(orphans)};
    request_send_cache_command(request, command, next);
}
