#include "libkv/engine/runner.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/mapping.h"
#include "libkv/cache/pins.h"
#include "libkv/model/fingerprint.h"

/* Raise this whenever a change to the kernels changes a bit of what the cache stores. */
enum { NUMERICS_VERSION = 3 };

/* The longest that a sequence waits for a slow disk to save the pages that it would evict. */
enum { SAVE_WAIT_MS_MAX = 2000 };

DEFINE_CLEANUP(struct runner *, runner_close)

/* The root of the model's page keys: a hash of all that decides the KV's bits, except tokens. */
static struct page_key root_key(const struct runner *runner, const struct runner_config *config,
                                const char *memo)
{
    static const char *const kv_types[] = {KV_TYPE_NAMES}, *const weights[] = {WEIGHTS_NAMES};
    struct checksum contents = fingerprint_program(&runner->weights.program, memo);
    CLEANUP(freep)
    char *identity =
        xasprintf("%d %s %s %s %s %s", NUMERICS_VERSION, config->backend->name, config->isa,
                  weights[config->weights], kv_types[config->kv_type], checksum_hex(contents).text);
    CLEANUP(hash_freep) struct hash *hash = hash_new(HASH_SHA256);
    return key_extend(hash, &(struct page_key){0}, identity, strlen(identity));
}

int runner_files_changed_error(const char *path, struct error *error)
{
    return error_set(error, EBUSY, "%s changed while it was loading; try again", path);
}

/* Only `ref` reads the weights after it has opened, so it gets a private copy of the files. */
static int detach_from_files(const struct program *program, const struct backend_class *class,
                             struct error *error)
{
    CLEANUP(freep) const struct tensor **tensors = program_tensors(program);
    int r = 0;
    for (int i = 0; class == &backend_ref && r >= 0 && tensors[i]; i++)
        r = mapping_make_private(tensors[i]->data, error);
    return r;
}

static bool any_read_failed(const struct program *program)
{
    CLEANUP(freep) const struct tensor **tensors = program_tensors(program);
    for (int i = 0; tensors[i]; i++)
        if (mapping_has_failed(tensors[i]->data))
            return true;
    return false;
}

/* The results of open_weights. */
struct opened {
    struct backend *backend;
    struct runner_info info;
    struct page_key root;
};

/*
 * Opens the runner's weights, and a back end for them. Fails if the files' stamp, which changes
 * when the files do, is not `stamp` at the end.
 */
static int open_weights(struct runner *runner, const struct runner_config *config,
                        struct runner_limits limits, uint64_t stamp, struct opened *out,
                        struct error *error)
{
    const struct model *model = runner->model;
    const struct program *program = &runner->weights.program;
    struct backend_config sizes = runner_backend_config(config, model->architecture.context);
    CLEANUP(backend_closep) struct backend *backend = NULL;
    CLEANUP(freep) char *memo = xasprintf("%s/%016" PRIx64, runner->shared->memo_folder, stamp);
    int r;
    if ((r = model_open_weights(model, sizes.context, &runner->weights, error)) >= 0 &&
        (r = runner_choose_sizes(program, config, &sizes, limits, &out->info, error)) >= 0 &&
        (r = config->backend->open(program, &sizes, &backend, error)) >= 0) {
        mkdir(runner->shared->memo_folder, 0700);
        out->root = root_key(runner, config, stamp ? memo : NULL);
        r = detach_from_files(program, config->backend, error);
    }
    if (r == -ENOMEM && !program->n_ops && limits.taken_bytes)
        return -EAGAIN; /* The other models leave no address space for the files. */
    if (r != -ENOTRECOVERABLE && (model_stamp(model->path) != stamp || any_read_failed(program))) {
        unlink(memo);
        return model_stamp(model->path) != stamp
                   ? runner_files_changed_error(model->path, error)
                   : error_set(error, EIO, "the weights in %s could not be read", model->path);
    }
    out->backend = r < 0 ? NULL : TAKE(backend);
    return r;
}

int runner_open(const struct model *model, const struct runner_config *config,
                struct runner_shared *shared, struct runner_limits limits, struct runner **out,
                struct error *error)
{
    CLEANUP(runner_closep) struct runner *runner = xmalloc(sizeof *runner);
    *runner = (struct runner){.model = model,
                              .shared = shared,
                              .step_budget.multi_tenant = config->shared,
                              .target_ns = config->target_ns};
    history_init(&runner->history);
    struct opened opened = {0};
    int r = open_weights(runner, config, limits, model->stamp, &opened, error);
    if (r < 0)
        return r;

    runner->backend = opened.backend;
    runner->info = opened.info;
    runner->root = opened.root;
    runner->sampled = xcalloc(config->max_seqs, sizeof *runner->sampled);
    runner->cache =
        cache_new(&(struct cache_config){runner->info.n_pages, runner->info.page_bytes,
                                         &shared->budget, &offloader_hooks, &runner->pool});
    runner->pool = (struct offload_pool){
        shared->offloader, runner->backend, runner->cache, runner->info.page_bytes,
        .saves = xcalloc(runner->info.n_pages, sizeof(struct save *))};
    scheduler_init(&runner->scheduler,
                   &(struct scheduler_config){
                       config->max_seqs, config->max_tokens,
                       program_attention_span(&runner->weights.program), config->speculates,
                       runner->weights.program.vocab_size, runner->info.layout},
                   runner->cache);
    *out = TAKE(runner);
    return 0;
}

void runner_start_sleep(struct runner *runner)
{
    runner->asleep = true;
    runner->is_restoring = false;
    pins_remove_from(&runner->shared->pins, runner->cache);
    while (runner->scheduler.n_running > 0)
        scheduler_preempt(&runner->scheduler);
    cache_save_held(runner->cache);
}

void runner_finish_sleep(struct runner *runner)
{
    while (cache_shrink(runner->cache))
        continue;
    backend_close(TAKE(runner->backend));
    runner->pool.backend = NULL;
    model_close_weights(&runner->weights);
}

int runner_reopen(struct runner *runner, const struct runner_config *config,
                  struct runner_limits limits, struct backend **out, struct error *error)
{
    const char *path = runner->model->path;
    struct opened opened = {.info = runner->info};
    int r = open_weights(runner, config, limits, model_stamp(path), &opened, error);
    if (r >= 0 && memcmp(&opened.root, &runner->root, sizeof opened.root) != 0)
        r = error_set(error, EBUSY, "%s changed while the request waited for it; try again", path);
    if (r < 0) {
        backend_close(opened.backend);
        model_close_weights(&runner->weights);
        return r;
    }
    *out = opened.backend;
    return 0;
}

void runner_wake(struct runner *runner, struct backend *backend)
{
    runner->backend = runner->pool.backend = backend;
    runner->asleep = false;
    runner->woken_ns = clock_ns();
    runner->first_step = 0;
    runner->save_wait_start_ns = 0;
}

void runner_watch_restore(struct runner *runner)
{
    const struct scheduler *s = &runner->scheduler;
    if (runner->asleep || !runner->is_restoring)
        return;
    if (!runner->first_step && s->n_running > 0)
        runner->first_step = s->n_steps;
    bool is_behind = !runner->first_step && s->n_waiting > 0;
    list_for_each (struct sequence, seq, &s->running, link)
        is_behind |=
            seq->admitted_step <= runner->first_step && seq->n_computed < seq->n_computed_max;
    runner->restore_ns = clock_ns() - runner->woken_ns;
    runner->is_restoring = is_behind;
}

void runner_close(struct runner *runner)
{
    if (!runner)
        return;
    scheduler_destroy(&runner->scheduler);
    history_free(&runner->history);
    cache_free(runner->cache);
    free(runner->pool.saves);
    backend_close(runner->backend);
    model_close_weights(&runner->weights);
    free(runner->sampled);
    free(runner);
}

void runner_plan(struct runner *runner, double work)
{
    struct scheduler *scheduler = &runner->scheduler;
    const struct step_cost *prefill = &runner->step_budget.prefill;
    double ns_per_work = prefill->ns_per_work > 0 ? prefill->ns_per_work : INFINITY;
    bool has_target = runner->target_ns > 0 && prefill->n_recent > 0;
    int64_t now = clock_ns();
    scheduler->costs = (struct scheduler_costs){
        .swap_work = (runner->pool.save_ns + runner->pool.load_ns) / ns_per_work,
        .ttft_target_work =
            has_target ? fmax(step_cost_work(prefill, (double)runner->target_ns), 1) : 0,
        .decode_fixed_work = step_budget_decode_fixed_work(&runner->step_budget),
        .skip_save_wait = runner->save_wait_start_ns &&
                          now - runner->save_wait_start_ns > SAVE_WAIT_MS_MAX * NS_PER_MS,
    };
    scheduler_plan(scheduler, work);
    runner->save_wait_start_ns = scheduler->waits_for_saves ? runner->save_wait_start_ns ?: now : 0;
}

void runner_submit(struct runner *runner)
{
    runner->submitted_ns = clock_ns();
    runner->backend->class->submit(runner->backend, &runner->scheduler.batch);
}

int runner_collect(struct runner *runner, struct error *error)
{
    struct scheduler *scheduler = &runner->scheduler;
    int r = runner->backend->class->collect(runner->backend, runner->sampled, error);
    if (r < 0)
        return r;
    step_budget_observe(&runner->step_budget, scheduler, clock_ns() - runner->submitted_ns);
    scheduler_advance(scheduler);
    return 0;
}
