/*
 * Loads run one at a time. The loading thread reads the list of models, which is safe because the
 * list changes only while no load runs. When the weights do not fit, the load's requests move to
 * the model's `memory_waits`, and swap.h says when to try again and which model to unload first.
 *
 * reconcile() makes every such decision. Other functions only record what is wanted, and schedule
 * it.
 */
#include "daemon/models/models.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/machine.h"
#include "common/base/units.h"
#include "daemon/core/log.h"
#include "daemon/core/timer.h"
#include "daemon/models/load.h"

enum { ALIASES_MAX = 1024 };

/* While a model waits for memory, the resident models' time slices are checked this often. */
enum { SWAP_POLL_MS = 20 };

/* Caches the resolution of a name to a model. */
struct alias {
    char *name;
    struct served_model *served;
};

struct models {
    struct daemon *daemon;
    const struct models_hooks *hooks;
    struct event *timer; /* for reconcile */
    struct list served;
    struct list loads;             /* At most one is running. */
    struct list startup_waits;     /* for `n_starting` to reach 0 */
    int n_starting;                /* models of --model that have not been loaded yet */
    int n_closing;                 /* runners whose EVENT_CLOSED has not come yet */
    uint64_t n_closed;             /* runners whose EVENT_CLOSED has come */
    struct served_model *incoming; /* the model that another was unloaded for, or NULL */
    int64_t reconciled_ns;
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
    list_for_each (struct model_wait, wait, &served->memory_waits, link)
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
        engine_sleep_runner(models->daemon->engine, served->runner);
        served->is_asleep = true;
        served->n_closed_when_tried = models->n_closed;
    } else {
        log_line("unloading %s", served->name);
        engine_drop_runner(models->daemon->engine, TAKE(served->runner));
        published_clear(&served->published);
        served->is_asleep = false;
    }
    served->ignores_file_changes = false;
    models->n_closing++;
    daemon_note_activity(models->daemon);
}

static bool has_pins(const struct models *models, const struct served_model *served)
{
    return engine_runner_status(models->daemon->engine, served->runner, NULL).has_pins;
}

static bool is_configured(const struct options *options, const char *name)
{
    for (int i = 0; i < options->n_models; i++)
        if (strcmp(options->models[i], name) == 0)
            return true;
    return false;
}

/* Deferred, so that the list of models never changes under a caller. */
static void reconcile_soon(struct models *models)
{
    timer_set(models->timer, 0);
}

static void finish_load(struct task *task);

static struct load *add_load(struct models *models, const char *name, enum model_need need)
{
    struct load *load = xmalloc(sizeof *load);
    *load = (struct load){
        .task = {.run = load_run, .finish = finish_load},
        .daemon = models->daemon,
        .loaded = &models->served,
        .name = xstrdup(name),
        .need = need,
    };
    list_init(&load->waits);
    list_insert_before(&models->loads, &load->link);
    reconcile_soon(models);
    return load;
}

static bool is_unused(const struct served_model *served)
{
    return served->n_users == 0 && list_empty(&served->memory_waits);
}

static void forget_names(struct models *models, struct served_model *served)
{
    for (int i = models->n_aliases; i-- > 0;)
        if (models->aliases[i].served == served)
            models_forget(models, served, models->aliases[i].name);
}

/* Models without weights are forgotten first, and then the least recently used. */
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

/* Unloads idle models and frees forgotten ones. Returns when the next model will have been idle
 * for long enough, or INT64_MAX. */
static int64_t sweep(struct models *models)
{
    int64_t idle_ns = models->daemon->settings->model_idle_ms * NS_PER_MS, next_ns = INT64_MAX;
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
    const struct options *settings = models->daemon->settings;
    /* Weights on a GPU take no host memory, and sizing checks them against the GPU's. */
    uint64_t gpu_bytes = models->daemon->compute->gpu.total_bytes;
    load->limits = (struct runner_limits){.budget_bytes = gpu_bytes ?: runner_host_memory(),
                                          .n_to_come = MAX(settings->n_models - 1, 0)};
    if (settings->model_memory)
        units_parse_size(settings->model_memory, gpu_bytes ?: machine_memory(),
                         &load->limits.budget_bytes, &load->error);
    list_for_each (struct served_model, served, &models->served, link)
        if (served_is_resident(served))
            runner_limits_add(&load->limits, &served->runner->info);
    if (!load->at_start && list_empty(&load->waits))
        load->need = NEED_TOKENIZER; /* No request wants the weights any more. */
    models->is_loading = true;
    worker_add(models->daemon->workers[WORKER_LOADING], &load->task);
}

static void wait_for_memory(struct served_model *served, struct model_wait *wait)
{
    wait->starved_model = served;
    list_insert_before(&served->memory_waits, &wait->link);
}

static void move_memory_waits(struct served_model *served, struct load *load)
{
    list_for_each (struct model_wait, wait, &served->memory_waits, link)
        wait->starved_model = NULL;
    list_splice(&load->waits, &served->memory_waits);
}

/* Retries the load of `next` if a runner has closed since the last try. Otherwise unloads a model
 * whose time slice is over, if there is one. */
static void make_memory(struct models *models, struct served_model *next)
{
    struct served_model *victim;
    if (next->n_closed_when_tried != models->n_closed) {
        struct load *load = add_load(models, next->load_name, NEED_WEIGHTS);
        load->wakes = next->is_asleep;
        load->served = next->is_asleep ? next : NULL;
        move_memory_waits(next, load);
        run_load(models, load);
    } else if ((victim = swap_victim(&models->served, next))) {
        models->incoming = next;
        unload(models, victim);
    }
}

static struct served_model *next_to_load(struct models *models, int64_t now_ns)
{
    struct claims claims = {0};
    if (swap_is_contended(&models->served))
        models->hooks->list_claims(models->daemon, &claims);
    return swap_next(&models->served, claims, now_ns - models->reconciled_ns);
}

/* Unloads what is due, and starts at most one load or swap. */
static void reconcile(struct models *models)
{
    if (models->is_loading || models->daemon->stopping)
        return;
    int64_t due_ns = sweep(models), now_ns = clock_ns();
    if (models->n_closing > 0)
        return;

    /* Nothing is swapped until the models of --model have been tried, so start-up never waits. */
    struct served_model *next = models->n_starting ? NULL : next_to_load(models, now_ns);
    models->reconciled_ns = now_ns;
    if (models->incoming && residency_is_waiting(&models->incoming->residency))
        next = models->incoming;
    else
        models->incoming = NULL;
    if (next)
        make_memory(models, next);
    if (models->is_loading || models->n_closing > 0)
        return;

    struct load *load = list_first(&models->loads, struct load, link);
    if (load)
        run_load(models, load);
    else if (next || due_ns < INT64_MAX)
        timer_set(models->timer, next ? SWAP_POLL_MS : (due_ns - now_ns) / NS_PER_MS + 1);
}

static void on_timer(int fd, short what, void *context)
{
    reconcile(context);
}

void models_note_closed(struct models *models)
{
    models->n_closing--;
    models->n_closed++;
    reconcile(models);
}

void models_put(struct models *models, struct served_model *served)
{
    if (served) {
        served->residency.used_ns = clock_ns();
        served->n_users--;
    }
    /* Even with no model, a load may have lost its last wait, or a model its last pin. */
    reconcile_soon(models);
}

void models_note_work(struct models *models, const struct served_model *served)
{
    if (served->is_asleep)
        reconcile_soon(models);
}

void models_forget(struct models *models, struct served_model *served, const char *name)
{
    name = name ?: models_default_name(models);
    for (struct alias *it = models->aliases; it < models->aliases + models->n_aliases; it++) {
        if (it->served == served && strcmp(it->name, name) == 0) {
            free(it->name);
            *it = models->aliases[--models->n_aliases];
            served->n_aliases--;
            reconcile_soon(models);
            return;
        }
    }
}

static void start_time_slice(struct served_model *served, const struct load *load)
{
    served->residency.resident_ns = clock_ns();
    served->residency.load_ns = load->weights_ns;
}

/* Adds what a load made to the list of models, and records the load's name as an alias. */
static void keep_results(struct models *models, struct load *load)
{
    struct served_model *served = load->served;
    bool is_new = served && list_empty(&served->link);
    if (!served || load->result < 0) {
        if (is_new) /* Its files may be repaired, so the failure is not cached. */
            served_free(served);
        load->served = NULL;
        return;
    }
    if (is_new)
        list_insert_before(&models->served, &served->link);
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
        served->ignores_file_changes = is_configured(models->daemon->settings, load->name);
        start_time_slice(served, load);
        engine_add_runner(models->daemon->engine, load->runner);
    }
}

/* Hands the model to one wait, unless the model is blocked. */
static void wake(struct model_wait *wait, struct served_model *served, int result,
                 const struct error *error)
{
    if (served && served->n_blocks > 0 && !wait->ignores_blocks) {
        list_insert_before(&served->blocked_waits, &wait->link);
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

struct served_model *models_block(struct served_model *served)
{
    if (served) {
        served->n_blocks++;
        served->n_users++;
    }
    return served;
}

void models_unblock(struct models *models, struct served_model *served)
{
    if (served && --served->n_blocks == 0 && !models->daemon->stopping)
        wake_all(&served->blocked_waits, served, 0, NULL);
    models_put(models, served);
}

static void report_failure(struct models *models, const struct load *load)
{
    if (load->result == -ENOTRECOVERABLE || load->at_start)
        daemon_stop(models->daemon, EXIT_FAILURE, load->error.message);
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
        models->hooks->fail_requests(models->daemon, served, load->result, load->error.message);
    } else if (load->backend) {
        served->is_asleep = false;
        served->ignores_file_changes =
            !load->is_stale && is_configured(models->daemon->settings, load->name);
        start_time_slice(served, load);
        engine_wake_runner(models->daemon->engine, served->runner, load->backend);
        /* The model has kept its published prefixes, so no request waits for tenants' stores. */
        models->hooks->restore_pins(models->daemon, load->name, NULL);
    }
}

static void finish_loading(struct models *models, struct load *load)
{
    bool lacks_memory = load->result == -EAGAIN;
    load->result = lacks_memory ? 0 : load->result;
    keep_results(models, load);
    struct served_model *served = load->served;
    if (load->result < 0)
        report_failure(models, load);
    else if (load->at_start)
        models->n_starting--;

    if (served && lacks_memory) {
        served->n_closed_when_tried = models->n_closed;
        list_for_each (struct model_wait, wait, &load->waits, link) {
            list_remove(&wait->link);
            if (wait->need == NEED_WEIGHTS)
                wait_for_memory(served, wait);
            else
                wake(wait, served, 0, NULL);
        }
        return;
    }
    if (served && served_is_resident(served) && (load->runner || !models->daemon->options->shared))
        models->hooks->restore_pins(models->daemon, load->name, served);
    if (served && served->runner)
        move_memory_waits(served, load);
    wake_all(&load->waits, served, load->result, &load->error);
}

static void finish_load(struct task *task)
{
    struct load *load = CONTAINER_OF(task, struct load, task);
    struct models *models = load->daemon->models;
    models->is_loading = false;
    (load->wakes ? finish_waking : finish_loading)(models, load);
    /* Woken after restore_pins has blocked the model, so that these wait for its published
     * prefixes too. */
    if (models->n_starting == 0)
        wake_all(&models->startup_waits, NULL, 0, NULL);
    load_free(load);
    reconcile_soon(models);
    daemon_note_activity(models->daemon);
}

struct models *models_start(struct daemon *daemon, const struct models_hooks *hooks)
{
    struct models *models = xcalloc(1, sizeof *models);
    models->daemon = daemon;
    models->hooks = hooks;
    models->timer = timer_new(daemon->base, on_timer, models);
    list_init(&models->served);
    list_init(&models->loads);
    list_init(&models->startup_waits);
    for (; models->n_starting < daemon->options->n_models; models->n_starting++)
        add_load(models, daemon->options->models[models->n_starting], NEED_WEIGHTS)->at_start =
            true;
    return models;
}

void models_reconfigure(struct models *models, const struct options *old)
{
    const struct options *now = models->daemon->settings;
    for (int i = 0; i < old->n_models; i++)
        if (!is_configured(now, old->models[i]))
            models_forget(models, find_alias(models, old->models[i]), old->models[i]);
    for (int i = 0; i < now->n_models; i++)
        if (!find_alias(models, now->models[i]))
            add_load(models, now->models[i], NEED_TOKENIZER);
    reconcile_soon(models);
}

/* A client may give a configured name, its last component, or the path that it resolved to. */
static bool is_called(const struct models *models, const char *configured, const char *name)
{
    const struct served_model *served = find_alias(models, configured);
    const char *slash = strrchr(configured, '/');
    return strcmp(configured, name) == 0 || (slash && strcmp(slash + 1, name) == 0) ||
           (served && strcmp(served->model->path, name) == 0);
}

int models_permit(const struct models *models, char **name, struct error *error)
{
    const struct options *settings = models->daemon->settings;
    if (!*name || !models->daemon->options->shared || is_configured(settings, *name))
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
    timer_free(models->timer);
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
    if (served && (served->runner || wait->need == NEED_TOKENIZER)) {
        wake(wait, served, 0, NULL);
        return;
    }
    if (wait->never_loads) {
        wait->ready(wait, NULL, -EBUSY, &(struct error){"its model is being unloaded"});
        return;
    }
    if (served && !list_empty(&served->memory_waits)) {
        wait_for_memory(served, wait);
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
    const struct options *options = models->daemon->settings;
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
