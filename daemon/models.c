/*
 * Loads run one at a time. The loading thread reads the list of models, which is safe because that
 * changes only while no load runs. A load that waits for room is first in line, but not running.
 */
#include "daemon/models.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/machine.h"
#include "base/units.h"
#include "daemon/load.h"
#include "daemon/log.h"
#include "daemon/session/classes.h"

enum { ALIASES_MAX = 1024 };

/* How long a model waits for the requests of another to end; and for those that are stalled. */
enum { ROOM_PATIENCE_S = 60, STALLED_PATIENCE_S = 5 };

/* A name that is known to lead to a model, so that it needs no look at the disk. */
struct alias {
    char *name;
    struct served_model *served;
};

struct models {
    struct server *server;
    struct list served, loads; /* The first load is running. */
    struct list startup_waits;
    int n_starting, n_closing;
    bool is_loading;
    struct alias aliases[ALIASES_MAX];
    int n_aliases;
};

static struct served_model *find_alias(const struct models *models, const char *name)
{
    for (int i = 0; i < models->n_aliases; i++)
        if (strcmp(models->aliases[i].name, name) == 0)
            return models->aliases[i].served;
    return NULL;
}

static void served_free(struct served_model *served)
{
    published_clear(&served->published);
    model_free(served->model);
    free(served->name);
    free(served);
}

static void load_free(struct load *load)
{
    list_for_each (struct model_wait, wait, &load->waits, link)
        list_remove(&wait->link);
    list_remove(&load->link);
    free(load->name);
    free(load);
}

static void unload(struct models *models, struct served_model *served)
{
    engine_drop_runner(models->server->engine, TAKE(served->runner));
    published_clear(&served->published);
    served->retiring = false;
    models->n_closing++;
    service_note_change(models->server);
}

static bool has_pins(const struct models *models, const struct served_model *served)
{
    return engine_runner_status(models->server->engine, served->runner, NULL).has_pins;
}

/* Unloads and frees what is due, and returns when the next may be. */
static int64_t sweep(struct models *models)
{
    int64_t idle_ns = models->server->settings->model_idle_ms * NS_PER_MS, next_ns = INT64_MAX;
    list_for_each (struct served_model, served, &models->served, link) {
        if (served->n_users > 0)
            continue;
        bool may_idle = served->runner && idle_ns && !has_pins(models, served);
        bool is_idle = may_idle && served->used_ns + idle_ns <= clock_ns();
        if (served->runner && (is_idle || served->retiring || served->n_aliases == 0)) {
            log_line("unloading %s", served->name);
            unload(models, served);
        } else if (may_idle) {
            next_ns = MIN(next_ns, served->used_ns + idle_ns);
        }
        if (served->n_aliases == 0) {
            list_remove(&served->link);
            served_free(served);
        }
    }
    return next_ns;
}

/* The idle first, and then the least recently used. */
static bool goes_before(const struct served_model *a, const struct served_model *b)
{
    return !a->n_users != !b->n_users ? !a->n_users : a->used_ns < b->used_ns;
}

static void retire_one(struct models *models)
{
    struct served_model *choice = NULL;
    list_for_each (struct served_model, served, &models->served, link) {
        if (served->retiring)
            return;
        if (served->runner && (!choice || goes_before(served, choice)))
            choice = served;
    }
    if (choice)
        choice->retiring = true;
}

static bool any_retires(const struct models *models)
{
    list_for_each (struct served_model, served, &models->served, link)
        if (served->retiring)
            return true;
    return false;
}

static void run_next(struct models *models, struct load *load)
{
    const struct options *settings = models->server->settings;
    load->limits = (struct runner_limits){runner_host_memory(), 0, MAX(settings->n_models - 1, 0)};
    if (settings->model_memory)
        units_parse_size(settings->model_memory, machine_memory(), &load->limits.host_bytes,
                         &load->error);
    list_for_each (struct served_model, served, &models->served, link) {
        load->limits.taken_bytes += served->runner ? served->runner->info.weight_bytes : 0;
        load->limits.n_to_come -= served->runner && load->limits.n_to_come > 0;
    }
    if (!load->at_start && list_empty(&load->waits))
        load->need = NEED_TEXT; /* Whoever wanted it has gone. */
    models->is_loading = true;
    worker_add(models->server->workers[LANE_LOADING], &load->task);
}

static void conclude(struct models *models, struct load *load);

/* For a load that lacks room. Returns false if it has been given up. */
static bool press(struct models *models, struct load *load)
{
    int64_t waited_s = (clock_ns() - load->blocked_ns) / NS_PER_S;
    bool goes_on = !list_empty(&load->waits) && waited_s < ROOM_PATIENCE_S;
    list_for_each (struct served_model, served, &models->served, link) {
        served->retiring &= goes_on;
        if (served->retiring && waited_s >= STALLED_PATIENCE_S)
            requests_evict_stalled(models->server, served);
    }
    if (goes_on)
        return true;
    load->result =
        error_set(&load->error, EBUSY,
                  "%s does not fit beside the models that are in use; try again later", load->name);
    conclude(models, load);
    return false;
}

void models_review(struct models *models, bool closed)
{
    models->n_closing -= closed;
    struct load *load = list_first(&models->loads, struct load, link);
    if (models->is_loading || models->server->stopping ||
        (load && any_retires(models) && !press(models, load)))
        return;
    int64_t next_ns = sweep(models);
    if (load && models->n_closing == 0 && !any_retires(models))
        run_next(models, load);
    else if (load || next_ns < INT64_MAX)
        server_set_timer(models->server, WATCH_MODELS,
                         load ? 1000 : (next_ns - clock_ns()) / NS_PER_MS + 1);
}

/* Not at once, so that no caller sees the list change. */
static void review_soon(struct models *models)
{
    server_set_timer(models->server, WATCH_MODELS, 0);
}

void models_put(struct models *models, struct served_model *served)
{
    if (served) {
        served->used_ns = clock_ns();
        served->n_users--;
    }
    review_soon(models); /* Even without one, a load may have lost its wait, or a model its pin. */
}

void models_forget(struct models *models, struct served_model *served, const char *name)
{
    name = name ?: models_default_name(models);
    for (struct alias *it = models->aliases; it < models->aliases + models->n_aliases; it++) {
        if (it->served == served && strcmp(it->name, name) == 0) {
            free(it->name);
            *it = models->aliases[--models->n_aliases];
            served->n_aliases--;
            review_soon(models);
            return;
        }
    }
}

static void keep_results(struct models *models, struct load *load)
{
    struct served_model *served = load->served;
    bool is_new = served && list_empty(&served->link);
    if (!served || load->result < 0) {
        if (is_new) /* Its files may be mended, so remember nothing of it. */
            served_free(served);
        load->served = NULL;
        return;
    }
    if (is_new) {
        list_insert_before(&models->served, &served->link);
    }
    if (find_alias(models, load->name) != served) {
        models_forget(models, find_alias(models, load->name), load->name);
        if (models->n_aliases < ALIASES_MAX) {
            models->aliases[models->n_aliases++] = (struct alias){xstrdup(load->name), served};
            served->n_aliases++;
        }
    }
    if (load->runner) {
        served->runner = load->runner;
        served->used_ns = clock_ns();
        engine_add_runner(models->server->engine, load->runner);
    }
}

static void wake(struct model_wait *wait, struct served_model *served, int result,
                 const struct error *error)
{
    if (served && served->n_holds > 0 && !wait->is_restoring) {
        list_insert_before(&served->waits, &wait->link);
        return;
    }
    if (served)
        served->n_users++;
    wait->ready(wait, served, result, error);
}

static void wake_all(struct list *waits, struct served_model *served, int result,
                     const struct error *error)
{
    for (struct model_wait *wait; (wait = list_first(waits, struct model_wait, link));) {
        list_remove(&wait->link);
        wake(wait, served, result, error);
    }
}

struct served_model *models_hold(struct served_model *served)
{
    if (served) {
        served->n_holds++;
        served->n_users++;
    }
    return served;
}

void models_release(struct models *models, struct served_model *served)
{
    if (served && --served->n_holds == 0 && !models->server->stopping)
        wake_all(&served->waits, served, 0, NULL);
    models_put(models, served);
}

static void conclude(struct models *models, struct load *load)
{
    if (load->result == -ENOTRECOVERABLE || (load->result < 0 && load->at_start))
        server_stop(models->server, EXIT_FAILURE, load->error.message);
    else if (load->result < 0)
        log_error("%s", load->error.message);

    struct served_model *served = load->result < 0 ? NULL : load->served;
    if (served && served->runner && (load->runner || !models->server->options->shared))
        cache_review_pins(models->server, load->name, served);
    wake_all(&load->waits, served, load->result, &load->error);
    load_free(load);
    review_soon(models);
    service_note_change(models->server);
}

static void finish_load(struct task *task)
{
    struct load *load = CONTAINER_OF(task, struct load, task);
    struct models *models = load->server->models;
    bool lacks_room = load->result == -EAGAIN;
    models->is_loading = false;
    load->result = lacks_room ? 0 : load->result;
    keep_results(models, load);
    if (load->at_start && load->result >= 0) {
        load->at_start = false;
        if (--models->n_starting == 0)
            wake_all(&models->startup_waits, NULL, 0, NULL);
    }
    if (!lacks_room || list_empty(&load->waits)) { /* It is then loaded when it is asked for. */
        conclude(models, load);
        return;
    }
    load->served = NULL;
    if (models->n_starting) { /* The start must not wait with it, so it tries again after that. */
        list_remove(&load->link);
        list_insert_before(&models->loads, &load->link);
    } else {
        load->blocked_ns = load->blocked_ns ?: clock_ns();
        retire_one(models);
    }
    review_soon(models);
}

static bool is_configured(const struct options *options, const char *name)
{
    for (int i = 0; i < options->n_models; i++)
        if (strcmp(options->models[i], name) == 0)
            return true;
    return false;
}

static struct load *add_load(struct models *models, const char *name, enum model_need need)
{
    struct load *load = xmalloc(sizeof *load);
    *load = (struct load){
        .task = {.run = load_run, .finish = finish_load},
        .server = models->server,
        .loaded = &models->served,
        .name = xstrdup(name),
        .need = need,
        .configured = is_configured(models->server->settings, name),
    };
    list_init(&load->waits);
    list_insert_before(&models->loads, &load->link);
    review_soon(models);
    return load;
}

void models_start(struct server *server)
{
    struct models *models = server->models = xcalloc(1, sizeof *models);
    models->server = server;
    list_init(&models->served);
    list_init(&models->loads);
    list_init(&models->startup_waits);
    for (; models->n_starting < server->options->n_models; models->n_starting++)
        add_load(models, server->options->models[models->n_starting], NEED_WEIGHTS)->at_start =
            true;
}

void models_reconfigure(struct models *models, const struct options *old)
{
    const struct options *now = models->server->settings;
    for (int i = 0; i < old->n_models; i++)
        if (!is_configured(now, old->models[i]))
            models_forget(models, find_alias(models, old->models[i]), old->models[i]);
    for (int i = 0; i < now->n_models; i++)
        if (!find_alias(models, now->models[i]))
            add_load(models, now->models[i], NEED_TEXT);
    review_soon(models);
}

static bool is_called(const struct models *models, const char *configured, const char *name)
{
    const struct served_model *served = find_alias(models, configured);
    const char *slash = strrchr(configured, '/');
    return strcmp(configured, name) == 0 || (slash && strcmp(slash + 1, name) == 0) ||
           (served && strcmp(served->model->path, name) == 0);
}

int models_permit(const struct models *models, char **name, struct error *error)
{
    const struct options *settings = models->server->settings;
    if (!*name || !models->server->options->shared || is_configured(settings, *name))
        return 0;
    CLEANUP(buf_free) struct buf names = {0};
    for (int i = 0; i < MAX(settings->n_models, 1); i++) {
        const char *configured = i ? settings->models[i] : models_default_name(models);
        buf_printf(&names, "%s%s", i ? ", " : "", configured);
        if (is_called(models, configured, *name)) {
            free(*name);
            *name = xstrdup(configured);
            return 0;
        }
    }
    return error_set(error, ENOENT, "this shared daemon has no model '%.200s'; it serves %s", *name,
                     names.data);
}

void models_unpublish(struct models *models, const struct tenant *tenant, int64_t pin)
{
    list_for_each (struct served_model, served, &models->served, link)
        published_remove(&served->published, tenant, pin);
}

void models_free(struct models *models)
{
    if (!models)
        return;
    list_for_each (struct load, load, &models->loads, link)
        load_free(load);
    list_for_each (struct served_model, served, &models->served, link)
        served_free(served);
    for (int i = 0; i < models->n_aliases; i++)
        free(models->aliases[i].name);
    free(models);
}

void models_get(struct models *models, const char *name, struct model_wait *wait)
{
    list_init(&wait->link);
    if (wait->need == NEED_STARTUP) {
        if (models->n_starting)
            list_insert_before(&models->startup_waits, &wait->link);
        else
            wait->ready(wait, NULL, 0, NULL);
        return;
    }

    name = name ?: models_default_name(models);
    struct served_model *served = find_alias(models, name);
    if (served && !served->retiring && (served->runner || wait->need == NEED_TEXT)) {
        wake(wait, served, 0, NULL);
        return;
    }
    if (wait->is_own) {
        wait->ready(wait, NULL, -EBUSY, &(struct error){"its model is being unloaded"});
        return;
    }
    list_for_each (struct load, load, &models->loads, link) {
        if (strcmp(load->name, name) == 0 && load->need >= wait->need) {
            list_insert_before(&load->waits, &wait->link);
            return;
        }
    }
    list_insert_before(&add_load(models, name, wait->need)->waits, &wait->link);
}

const char *models_default_name(const struct models *models)
{
    const struct options *options = models->server->settings;
    return options->n_models ? options->models[0] : DEFAULT_MODEL;
}

const struct served_model *models_default(const struct models *models)
{
    return find_alias(models, models_default_name(models));
}

const struct list *models_list(const struct models *models)
{
    return &models->served;
}
