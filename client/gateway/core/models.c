#include "client/gateway/core/models.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/utf8.h"
#include "common/catalog/catalog.h"

enum { FRESH_S = 5 };

struct models {
    struct upstream *upstream;
    char *preferred;
    struct model *all;
    size_t n, capacity;
    uint64_t epoch; /* the upstream_epoch at which the list was fetched */
    int64_t refreshed_ns;

    /* A refresh asks the daemon for its status, then scans the disk on the worker thread. */
    bool is_refreshing;
    struct list waits;
    struct job job;
    struct task task;
    kvc_event *status;
    struct hub_models pulled;
};

static void clear(struct models *models)
{
    for (; models->n > 0; models->n--) {
        free(models->all[models->n - 1].id);
        free(models->all[models->n - 1].ref);
    }
}

static const struct model *find(const struct models *models, const char *name)
{
    for (size_t i = 0; i < models->n; i++)
        if (strcmp(models->all[i].id, name) == 0 || strcmp(models->all[i].ref, name) == 0)
            return &models->all[i];
    return NULL;
}

static void add(struct models *models, const char *ref)
{
    if (!ref || find(models, ref) || utf8_valid_prefix(ref, strlen(ref)) < strlen(ref))
        return;
    const char *id = *ref == '/' ? strrchr(ref, '/') + 1 : ref;
    struct model model = {xstrdup(*id && !find(models, id) ? id : ref), xstrdup(ref)};
    GROW(models->all, models->capacity, models->n + 1);
    models->all[models->n++] = model;
}

static void notify_waiters(struct models *models, const struct failure *failure)
{
    struct list waits;
    list_init(&waits);
    list_splice(&waits, &models->waits);
    models->is_refreshing = false;
    for (struct models_wait *wait; (wait = list_first(&waits, struct models_wait, link));) {
        list_remove(&wait->link);
        wait->ready(wait, failure);
    }
}

static void list_pulled(struct task *task)
{
    struct models *models = CONTAINER_OF(task, struct models, task);
    struct error error;
    if (!kvc_value_bool(event_get(models->status, "shared")) &&
        catalog_list(&models->pulled, NULL, &error) < 0)
        output_note("warning: %s", error.message);
}

static void rebuild_list(struct task *task)
{
    struct models *models = CONTAINER_OF(task, struct models, task);
    const kvc_value *configured = event_get(models->status, "available");
    clear(models);
    add(models, models->preferred);
    for (size_t i = 0; i < kvc_value_size(configured); i++)
        add(models, kvc_value_string(kvc_value_at(configured, i)));
    for (size_t i = 0; i < models->pulled.n; i++)
        add(models, models->pulled.models[i].id);
    hub_models_free(&models->pulled);
    models->pulled = (struct hub_models){0};
    kvc_event_free(TAKE(models->status));

    struct failure lost;
    failure_set(&lost, FAULT_UNAVAILABLE, "the daemon closed the connection");
    notify_waiters(models, models->epoch == upstream_epoch(models->upstream) ? NULL : &lost);
}

static void on_status(struct job *job, kvc_event **event)
{
    struct models *models = CONTAINER_OF(job, struct models, job);
    if (!kvc_event_is_final(*event))
        return;
    if (models->epoch != upstream_epoch(models->upstream))
        clear(models);
    models->epoch = upstream_epoch(models->upstream);
    models->status = TAKE(*event);
    upstream_run(models->upstream, &models->task);
}

static void on_failure(struct job *job, const struct failure *failure)
{
    notify_waiters(CONTAINER_OF(job, struct models, job), failure);
}

struct models *models_new(struct upstream *upstream, char *preferred)
{
    struct models *models = xmalloc(sizeof *models);
    *models = (struct models){
        .upstream = upstream,
        .preferred = preferred,
        .job = {.on_event = on_status, .on_failure = on_failure},
        .task = {.run = list_pulled, .finish = rebuild_list},
    };
    list_init(&models->waits);
    return models;
}

void models_free(struct models *models)
{
    if (!models)
        return;
    job_drop(&models->job);
    clear(models);
    free(models->all);
    free(models->preferred);
    free(models);
}

static void start_refresh(struct models *models)
{
    if (models->is_refreshing)
        return;
    models->is_refreshing = true;
    models->refreshed_ns = clock_ns();
    models->job.request = kvc_request_new("status");
    upstream_submit(models->upstream, &models->job);
}

void models_refresh(struct models *models, struct models_wait *wait)
{
    list_insert_before(&models->waits, &wait->link);
    start_refresh(models);
}

void models_keep_fresh(struct models *models)
{
    if (clock_ns() - models->refreshed_ns > (int64_t)FRESH_S * NS_PER_S)
        start_refresh(models);
}

static bool names_default(const char *name)
{
    return !*name || strcmp(name, "default") == 0;
}

const struct model *models_at(const struct models *models, size_t index)
{
    bool is_current = models->epoch == upstream_epoch(models->upstream);
    return is_current && index < models->n ? &models->all[index] : NULL;
}

const struct model *models_find(const struct models *models, const char *name,
                                struct failure *failure)
{
    const struct model *model = models_at(models, 0);
    if (model && !names_default(name))
        model = find(models, name);
    if (model)
        return model;
    CLEANUP(buf_free) struct buf ids = {0};
    for (size_t i = 0; (model = models_at(models, i)); i++)
        buf_printf(&ids, ", %s", model->id);
    failure_set(failure, FAULT_NO_MODEL, "there is no model '%.200s'; name one of default%s", name,
                buf_string(&ids));
    failure->field = "model";
    return NULL;
}

const char *models_ref(const struct models *models, const char *name, const struct model *model)
{
    return names_default(name) ? models->preferred : model->ref;
}
