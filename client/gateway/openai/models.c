/* GET /v1/models and /v1/models/ID */
#include <string.h>

#include "client/gateway/emit.h"
#include "client/gateway/gateway.h"
#include "client/gateway/models.h"
#include "common/base/alloc.h"

struct listing {
    const struct models *models;
    struct exchange *exchange;
    struct exchange_watcher watcher;
    struct models_wait wait;
};

static void emit_model(struct buf *out, const struct model *model)
{
    emit_object(out, NULL);
    emit_string(out, "id", model->id);
    emit_string(out, "object", "model");
    emit_int(out, "created", 0);
    emit_string(out, "owned_by", PACKAGE);
    emit_end_object(out);
}

static int write_reply(const struct listing *listing, struct buf *out, struct failure *failure)
{
    CLEANUP(freep) char *path = exchange_path(listing->exchange);
    const char *id = path + MIN(strlen(path), strlen("/v1/models/"));
    const struct model *model;
    if (*id) {
        if (!(model = models_find(listing->models, id, failure)))
            return -1;
        emit_model(out, model);
        return 0;
    }
    emit_object(out, NULL);
    emit_string(out, "object", "list");
    emit_array(out, "data");
    for (size_t i = 0; (model = models_at(listing->models, i)); i++)
        emit_model(out, model);
    emit_end_array(out);
    emit_end_object(out);
    return 0;
}

static void on_models(struct models_wait *wait, const struct failure *failure)
{
    CLEANUP(freep) struct listing *listing = CONTAINER_OF(wait, struct listing, wait);
    CLEANUP(buf_free) struct buf body = {0};
    struct failure unknown;
    if (failure || write_reply(listing, &body, &unknown) < 0)
        exchange_fail(listing->exchange, openai_write_failure, failure ?: &unknown);
    else
        exchange_reply_json(listing->exchange, &body);
}

static void on_hangup(struct exchange_watcher *watcher)
{
    struct listing *listing = CONTAINER_OF(watcher, struct listing, watcher);
    list_remove(&listing->wait.link);
    free(listing);
}

void openai_models(struct gateway *gateway, struct exchange *exchange)
{
    struct listing *listing = xmalloc(sizeof *listing);
    *listing = (struct listing){gateway->models, exchange, .watcher.on_hangup = on_hangup,
                                .wait.ready = on_models};
    exchange_watch(exchange, &listing->watcher);
    models_refresh(gateway->models, &listing->wait);
}
