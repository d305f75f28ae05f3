/* GET /v1/models and /v1/models/ID */
#include <string.h>

#include "client/common/json.h"
#include "client/gateway/api/openai/openai.h"
#include "client/gateway/core/models.h"
#include "common/base/alloc.h"

struct listing {
    const struct models *models;
    struct exchange *exchange;
    struct exchange_watcher watcher;
    struct models_wait wait;
};

static void write_model(struct json_writer *out, const struct model *model)
{
    json_begin_object(out, NULL);
    json_write_string(out, "id", model->id);
    json_write_string(out, "object", "model");
    json_write_int(out, "created", 0);
    json_write_string(out, "owned_by", PACKAGE);
    json_end_object(out);
}

static int write_reply(const struct listing *listing, struct json_writer *out,
                       struct failure *failure)
{
    CLEANUP(freep) char *path = exchange_path(listing->exchange);
    const char *id = path + MIN(strlen(path), strlen("/v1/models/"));
    const struct model *model;
    if (*id) {
        if (!(model = models_find(listing->models, id, failure)))
            return -1;
        write_model(out, model);
        return 0;
    }
    json_begin_object(out, NULL);
    json_write_string(out, "object", "list");
    json_begin_array(out, "data");
    for (size_t i = 0; (model = models_at(listing->models, i)); i++)
        write_model(out, model);
    json_end_array(out);
    json_end_object(out);
    return 0;
}

static void on_models(struct models_wait *wait, const struct failure *failure)
{
    CLEANUP(freep) struct listing *listing = CONTAINER_OF(wait, struct listing, wait);
    CLEANUP(json_writer_free) struct json_writer body = {0};
    struct failure unknown;
    if (failure || write_reply(listing, &body, &unknown) < 0)
        exchange_fail(listing->exchange, openai_write_failure, failure ?: &unknown);
    else
        exchange_reply_json(listing->exchange, &body.text);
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
