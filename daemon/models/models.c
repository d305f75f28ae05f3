/*
 * Loads run one at a time. The loading thread reads the list of models, which is safe because that
 * changes only while no load runs. When a load finds no room for the weights, its requests wait
 * with the model, and swap.h says when to try again and which model to unload first.
 */
#include "daemon/models/models.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/machine.h"
#include "common/base/units.h"
#include "daemon/core/log.h"
#include "daemon/models/load.h"
#include "daemon/models/swap.h"
#include "daemon/ops/classes.h"

enum { ALIASES_MAX = 1024 };

/* While a model waits for room, the others' turns are looked at this often. */
enum { SWAP_POLL_MS = 20 };

/* A name that is known to lead to a model, so that it needs no look at the disk. */
struct alias {
    char *name;
    struct served_model *served;
};

struct models {
    struct server *server;
    struct list served, loads; /* One load at most is running. */
    struct list startup_waits;
    int n_starting, n_closing;
    uint64_t n_closed;
    struct served_model *incoming; /* for which a model has been unloaded; or NULL */
    int64_t reviewed_ns;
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
    list_for_each (struct model_wait, wait, &served->room_waits, link)
        list_remove(&wait->link);
    published_clear(&served->published);
    model_free(served->model);
    free(served->name);
    free(served->load_name);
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
    if (served->n_users > 0) {
        log_line("unloading %s until its next turn", served->name);
        engine_sleep_runner(models->server->engine, served->runner);
        served->is_asleep = true;
        served->n_closed_when_tried = models->n_closed;
    } else {
        log_line("unloading %s", served->name);
        engine_drop_runner(models->server->engine, TAKE(served->runner));
        published_clear(&served->published);
        served->is_asleep = false;
    }
    served->is_frozen = false;
    models->n_closing++;
    service_note_change(models->server);
}

static bool has_pins(const struct models *models, const struct served_model *served)
{
    return engine_runner_status(models->server->engine, served->runner, NULL).has_pins;
}

static bool is_configured(const struct options *options, const char *name)
{
    for (int i = 0; i < options->n_models; i++)
        if (strcmp(options->models[i], name) == 0)
            return true;
    return false;
}

/* Not at once, so that no caller sees the list change. */
static void review_soon(struct models *models)
{
    server_set_timer(models->server, WATCH_MODELS, 0);
}

static void finish_load(struct task *task);

static struct load *add_load(struct models *models, const char *name, enum model_need need)
{
    struct load *load = xmalloc(sizeof *load);
    *load = (struct load){
        .task = {.run = load_run, .finish = finish_load},
        .server = models->server,
        .loaded = &models->served,
        .name = xstrdup(name),
        .need = need,
    };
    list_init(&load->waits);
    list_insert_before(&models->loads, &load->link);
    review_soon(models);
    return load;
}

static bool is_unused(const struct served_model *served)
{
    return served->n_users == 0 && list_empty(&served->room_waits);
}

static void forget_names(struct models *models, struct served_model *served)
{
    for (int i = models->n_aliases; i-- > 0;)
        if (models->aliases[i].served == served)
            models_forget(models, served, models->aliases[i].name);
}

/* Models without weights go first, and then the least recently used. */
static bool is_forgotten_before(const struct served_model *a, const struct served_model *b)
{
    return !a->runner != !b->runner ? !a->runner : a->residency.used_ns < b->residency.used_ns;
}

static void forget_surplus(struct models *models)
{
    struct served_model *oldest = NULL;
    int n = 0;
    list_for_each (struct served_model, served, &models->served, link) {
        n++;
        if (is_unused(served) && (!oldest || is_forgotten_before(served, oldest)))
            oldest = served;
    }
    if (oldest && n > MODELS_KEPT_MAX)
        forget_names(models, oldest);
}

/* Unloads and frees what is due, and returns when the next may be. */
static int64_t sweep(struct models *models)
{
    int64_t idle_ns = models->server->settings->model_idle_ms * NS_PER_MS, next_ns = INT64_MAX;
    forget_surplus(models);
    list_for_each (struct served_model, served, &models->served, link) {
        if (!is_unused(served))
            continue;
        int64_t due_ns = served->residency.used_ns + idle_ns;
        bool may_idle = served->runner && idle_ns && !has_pins(models, served);
        if (served->runner &&
            ((may_idle && due_ns <= clock_ns()) || served->is_asleep || served->n_aliases == 0))
            unload(models, served);
        else if (may_idle)
            next_ns = MIN(next_ns, due_ns);
        if (served->n_aliases == 0) {
            models->incoming = models->incoming == served ? NULL : models->incoming;
            list_remove(&served->link);
            served_free(served);
        }
    }
    return next_ns;
}

static void run_load(struct models *models, struct load *load)
{
    const struct options *settings = models->server->settings;
    load->limits = (struct runner_limits){.host_bytes = runner_host_memory(),
                                          .n_to_come = MAX(settings->n_models - 1, 0)};
    if (settings->model_memory)
        units_parse_size(settings->model_memory, machine_memory(), &load->limits.host_bytes,
                         &load->error);
    list_for_each (struct served_model, served, &models->served, link)
        if (served_is_resident(served))
            runner_limits_add(&load->limits, &served->runner->info);
    if (!load->at_start && list_empty(&load->waits))
        load->need = NEED_TEXT; /* Whoever wanted it has gone. */
    models->is_loading = true;
    worker_add(models->server->workers[LANE_LOADING], &load->task);
}

static void wait_for_room(struct served_model *served, struct model_wait *wait)
{
    wait->lacks_room = served;
    list_insert_before(&served->room_waits, &wait->link);
}

static void move_room_waits(struct served_model *served, struct load *load)
{
    list_for_each (struct model_wait, wait, &served->room_waits, link)
        wait->lacks_room = NULL;
    list_splice(&load->waits, &served->room_waits);
}

/* Tries to load `next` if memory has been freed since it last tried, or else frees some if it may.
 */
static void make_room(struct models *models, struct served_model *next)
{
    struct served_model *victim;
    if (next->n_closed_when_tried != models->n_closed) {
        struct load *load = add_load(models, next->load_name, NEED_WEIGHTS);
        load->wakes = next->is_asleep;
        load->served = next->is_asleep ? next : NULL;
        move_room_waits(next, load);
        run_load(models, load);
    } else if ((victim = swap_victim(models->server, next))) {
        models->incoming = next;
        unload(models, victim);
    }
}

void models_review(struct models *models, bool closed)
{
    models->n_closing -= closed;
    models->n_closed += closed;
    if (models->is_loading || models->server->stopping)
        return;
    int64_t due_ns = sweep(models), now_ns = clock_ns();
    if (models->n_closing > 0)
        return;

    /* The start must not wait for a model's turn. */
    struct served_model *next =
        models->n_starting ? NULL : swap_next(models->server, now_ns - models->reviewed_ns);
    models->reviewed_ns = now_ns;
    if (models->incoming && residency_is_waiting(&models->incoming->residency))
        next = models->incoming;
    else
        models->incoming = NULL;
    if (next)
        make_room(models, next);
    if (models->is_loading || models->n_closing > 0)
        return;

    struct load *load = list_first(&models->loads, struct load, link);
    if (load)
        run_load(models, load);
    else if (next || due_ns < INT64_MAX)
        server_set_timer(models->server, WATCH_MODELS,
                         next ? SWAP_POLL_MS : (due_ns - now_ns) / NS_PER_MS + 1);
}

void models_put(struct models *models, struct served_model *served)
{
    if (served) {
        served->residency.used_ns = clock_ns();
        served->n_users--;
    }
    review_soon(models); /* Even without one, a load may have lost its wait, or a model its pin. */
}

void models_note_work(struct models *models, const struct served_model *served)
{
    if (served->is_asleep)
        review_soon(models);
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

static void start_turn(struct served_model *served, const struct load *load)
{
    served->residency.resident_ns = clock_ns();
    served->residency.load_ns = load->weights_ns;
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
    served->residency.used_ns = clock_ns();
    if (load->need == NEED_WEIGHTS && !served->runner) {
        free(served->load_name);
        served->load_name = xstrdup(load->name);
    }
    if (load->runner) {
        served->runner = load->runner;
        served->is_frozen = is_configured(models->server->settings, load->name);
        start_turn(served, load);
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

static void report_failure(struct models *models, const struct load *load)
{
    if (load->result == -ENOTRECOVERABLE || load->at_start)
        server_stop(models->server, EXIT_FAILURE, load->error.message);
    else
        log_error("%s", load->error.message);
}

static void finish_waking(struct models *models, struct load *load)
{
    struct served_model *served = load->served;
    if (load->result == -EAGAIN) {
        served->n_closed_when_tried = models->n_closed;
    } else if (load->result < 0) {
        report_failure(models, load);
        forget_names(models, served);
        requests_spoil(models->server, served, load->result, load->error.message);
    } else if (load->backend) {
        served->is_asleep = false;
        served->is_frozen = !load->is_stale && is_configured(models->server->settings, load->name);
        start_turn(served, load);
        engine_wake_runner(models->server->engine, served->runner, load->backend);
        /* The model has kept its published prefixes, so no request waits for tenants' stores. */
        cache_review_pins(models->server, load->name, NULL);
    }
}

static void finish_loading(struct models *models, struct load *load)
{
    bool lacks_room = load->result == -EAGAIN;
    load->result = lacks_room ? 0 : load->result;
    keep_results(models, load);
    struct served_model *served = load->served;
    if (load->result < 0)
        report_failure(models, load);
    else if (load->at_start)
        models->n_starting--;

    if (served && lacks_room) {
        served->n_closed_when_tried = models->n_closed;
        list_for_each (struct model_wait, wait, &load->waits, link) {
            list_remove(&wait->link);
            if (wait->need == NEED_WEIGHTS)
                wait_for_room(served, wait);
            else
                wake(wait, served, 0, NULL);
        }
        return;
    }
    if (served && served_is_resident(served) && (load->runner || !models->server->options->shared))
        cache_review_pins(models->server, load->name, served);
    if (served && served->runner)
        move_room_waits(served, load);
    wake_all(&load->waits, served, load->result, &load->error);
}

static void finish_load(struct task *task)
{
    struct load *load = CONTAINER_OF(task, struct load, task);
    struct models *models = load->server->models;
    models->is_loading = false;
    (load->wakes ? finish_waking : finish_loading)(models, load);
    /* Only now, so that a turn among these waits for the model's published prefixes too. */
    if (models->n_starting == 0)
        wake_all(&models->startup_waits, NULL, 0, NULL);
    load_free(load);
    review_soon(models);
    service_note_change(models->server);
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
    if (served && (served->runner || wait->need == NEED_TEXT)) {
        wake(wait, served, 0, NULL);
        return;
    }
    if (wait->is_own) {
        wait->ready(wait, NULL, -EBUSY, &(struct error){"its model is being unloaded"});
        return;
    }
    if (served && !list_empty(&served->room_waits)) {
        wait_for_room(served, wait);
        return;
    }
    list_for_each (struct load, load, &models->loads, link) {
        if (strcmp(load->name, name) == 0 && load->need >= wait->need && !load->wakes) {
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
