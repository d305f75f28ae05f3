/*
 * Loads run one at a time. The loading thread reads the list of models, which is safe because that
 * changes only while no load runs.
 */
#include "daemon/models.h"

#include <errno.h>
#include <malloc.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/hub.h"
#include "base/machine.h"
#include "base/units.h"
#include "base/utf8.h"
#include "daemon/log.h"
#include "daemon/session/classes.h"

enum { ALIASES_MAX = 1024 };

/* A name that is known to lead to a model, so that it needs no look at the disk. */
struct alias {
    char *name;
    struct served_model *served;
};

struct load {
    struct list link;
    struct task task;
    struct models *models;
    char *name;
    enum model_need need;
    bool configured;
    struct list waits;

    /* The loading thread's results. */
    struct served_model *served; /* in the list already, or else new */
    struct runner *runner;       /* new */
    int result;
    struct error error;
};

struct models {
    struct server *server;
    struct list served, loads; /* The first load is running. */
    struct list startup_waits;
    int n_served, n_starting;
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

static bool is_loaded_from(const struct served_model *served, const char *folder)
{
    return strcmp(served->model->folder, folder) == 0 &&
           (served->configured || served->model->stamp == model_stamp(folder));
}

bool models_is_stale(const struct served_model *served, const char *name)
{
    if (served->configured)
        return false;
    CLEANUP(freep) char *folder = NULL;
    struct error ignored;
    return hub_resolve(name ?: DEFAULT_MODEL, &folder, &ignored) < 0 ||
           !is_loaded_from(served, folder);
}

static int load_text(struct load *load)
{
    const struct models *models = load->models;
    CLEANUP(freep) char *folder = NULL;
    int r = hub_resolve(load->name, &folder, &load->error);
    if (r < 0)
        return r;
    list_for_each (struct served_model, served, &models->served, link)
        if (is_loaded_from(served, folder))
            load->served = served;
    if (load->served)
        return 0;
    if (models->n_served == ENGINE_RUNNERS_MAX)
        return error_set(&load->error, ENOSPC,
                         "%d models are loaded already; `kvctl stop` unloads them",
                         ENGINE_RUNNERS_MAX);

    struct model *model;
    r = model_load(folder, models->server->options->chat_template, &model, &load->error);
    malloc_trim(0); /* Parsing the tokenizer took much more than it keeps. */
    if (r < 0)
        return r;
    load->served = xmalloc(sizeof *load->served);
    *load->served = (struct served_model){
        .name = xstrdup(load->name), .model = model, .configured = load->configured};
    list_init(&load->served->link);
    /* The name goes into replies, and a path from the command line may hold any bytes. */
    for (char *at = load->served->name; *(at += utf8_valid_prefix(at, strlen(at)));)
        *at = '?';
    return 0;
}

uint64_t models_memory(void)
{
    return machine_memory() / 10 * 9; /* The rest of the machine needs some. */
}

static int load_weights(struct load *load)
{
    struct server *server = load->models->server;
    uint64_t room = models_memory();
    list_for_each (struct served_model, served, &load->models->served, link)
        room -= served->runner ? MIN(served->runner->info.weight_bytes, room) : 0;

    int64_t start = clock_ns();
    int r = runner_open(load->served->model, &server->compute->runner,
                        engine_commons(server->engine), room, &load->runner, &load->error);
    if (r < 0)
        return r;
    const struct runner_info *info = &load->runner->info;
    log_line("loaded %s in %.2f s: %s of packed weights, a context of %d, %d KV pages", load->name,
             (double)(clock_ns() - start) / NS_PER_S, units_size(info->weight_bytes).text,
             info->context, info->n_pages);
    if (info->context < server->options->context)
        log_line("--context %d is more than %s", server->options->context,
                 info->context < load->served->model->config.context ? "--kv-memory holds"
                                                                     : "the model can use");
    return 0;
}

static void run_load(struct task *task)
{
    struct load *load = CONTAINER_OF(task, struct load, task);
    load->result = load_text(load);
    if (load->result >= 0 && load->need == NEED_WEIGHTS && !load->served->runner)
        load->result = load_weights(load);
}

static void served_free(struct served_model *served)
{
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

/* Frees the models that nothing refers to. No load may be running. */
static void sweep(struct models *models)
{
    list_for_each (struct served_model, served, &models->served, link) {
        if (served->n_references > 0 || models->server->stopping)
            continue;
        if (served->runner)
            engine_drop_runner(models->server->engine, served->runner);
        list_remove(&served->link);
        models->n_served--;
        served_free(served);
    }
}

void models_put(struct models *models, struct served_model *served)
{
    if (served && --served->n_references == 0 && list_empty(&models->loads))
        sweep(models);
}

void models_forget(struct models *models, struct served_model *served, const char *name)
{
    name = name ?: models_default_name(models);
    for (struct alias *it = models->aliases; it < models->aliases + models->n_aliases; it++) {
        if (it->served == served && strcmp(it->name, name) == 0) {
            free(it->name);
            *it = models->aliases[--models->n_aliases];
            models_put(models, served);
            return;
        }
    }
}

static void keep_results(struct models *models, struct load *load)
{
    struct served_model *served = load->served;
    bool is_new = served && list_empty(&served->link);
    if (!served || load->result < 0) {
        if (is_new) /* Its folder may be mended, so remember nothing of it. */
            served_free(served);
        load->served = NULL;
        return;
    }
    if (is_new) {
        list_insert_before(&models->served, &served->link);
        models->n_served++;
    }
    if (find_alias(models, load->name) != served) {
        models_forget(models, find_alias(models, load->name), load->name);
        if (models->n_aliases < ALIASES_MAX) {
            models->aliases[models->n_aliases++] = (struct alias){xstrdup(load->name), served};
            served->n_references++;
        }
    }
    if (load->runner) {
        served->runner = load->runner;
        engine_add_runner(models->server->engine, load->runner);
    }
}

static void wake_all(struct list *waits, struct served_model *served, int result,
                     const struct error *error)
{
    for (struct model_wait *wait; (wait = list_first(waits, struct model_wait, link));) {
        list_remove(&wait->link);
        if (served)
            served->n_references++;
        wait->ready(wait, served, result, error);
    }
}

static void finish_load(struct task *task)
{
    struct load *load = CONTAINER_OF(task, struct load, task);
    struct models *models = load->models;
    keep_results(models, load);
    if (load->result == -ENOTRECOVERABLE || (load->result < 0 && load->configured))
        server_stop(models->server, EXIT_FAILURE, load->error.message);
    else if (load->result < 0)
        log_line("%s", load->error.message);

    if (load->served && load->served->runner)
        cache_review_pins(models->server, load->name);
    wake_all(&load->waits, load->served, load->result, &load->error);
    if (load->configured && load->result >= 0 && --models->n_starting == 0)
        wake_all(&models->startup_waits, NULL, 0, NULL);
    load_free(load);
    sweep(models);
    struct load *next = list_first(&models->loads, struct load, link);
    if (next && !models->server->stopping)
        worker_add(models->server->workers[LANE_LOADING], &next->task);
}

static struct load *add_load(struct models *models, const char *name, enum model_need need,
                             bool configured)
{
    struct load *load = xmalloc(sizeof *load);
    *load = (struct load){
        .task = {.run = run_load, .finish = finish_load},
        .models = models,
        .name = xstrdup(name),
        .need = need,
        .configured = configured,
    };
    list_init(&load->waits);
    if (list_empty(&models->loads))
        worker_add(models->server->workers[LANE_LOADING], &load->task);
    list_insert_before(&models->loads, &load->link);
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
        add_load(models, server->options->models[models->n_starting], NEED_WEIGHTS, true);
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
        served->n_references++;
        wait->ready(wait, served, 0, NULL);
        return;
    }
    list_for_each (struct load, load, &models->loads, link) {
        if (strcmp(load->name, name) == 0 && load->need >= wait->need) {
            list_insert_before(&load->waits, &wait->link);
            return;
        }
    }
    list_insert_before(&add_load(models, name, wait->need, false)->waits, &wait->link);
}

const char *models_default_name(const struct models *models)
{
    const struct options *options = models->server->options;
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
