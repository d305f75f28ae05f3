#include "engine/runner.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/machine.h"
#include "base/units.h"

/* Raise this whenever a change to the kernels changes a bit of what the cache stores. */
enum { NUMERICS_VERSION = 1 };

enum { PAGES_MAX = 1 << 22 };

/* How long a newcomer waits for a slow disk to take the pages that are in its way. */
enum { PATIENCE_MS = 2000 };

DEFINE_CLEANUP(struct runner *, runner_close)

struct backend_config runner_backend_config(const struct runner_config *config, int model_context)
{
    return (struct backend_config){
        .weights = config->weights,
        .kv_type = config->kv_type,
        .isa = config->isa,
        .device = config->device,
        .profile = config->profile,
        .n_threads = config->n_threads,
        .max_tokens = config->max_tokens,
        .max_seqs = config->max_seqs,
        .max_outputs = config->max_seqs,
        .context = MIN(model_context, config->context ?: CONTEXT_MAX),
    };
}

uint64_t runner_host_memory(void)
{
    return machine_memory() / 10 * 9; /* The rest of the machine needs some. */
}

uint64_t runner_room(const struct backend_device *card, struct backend_needs needs,
                     uint64_t host_bytes)
{
    /* cuBLAS, graphs and the desktop need some of the card too. */
    size_t usable = card->free_bytes - card->free_bytes / 10;
    return card->total_bytes ? usable - MIN(needs.scratch_bytes, usable) : host_bytes;
}

static uint64_t host_room(uint64_t taken_bytes)
{
    return runner_host_memory() - MIN(taken_bytes, runner_host_memory());
}

/* For a list of advice: the values of --weights that would shrink this model, if any would. */
static const char *smaller_weights(const struct program *program, const struct backend_class *class,
                                   struct backend_config config)
{
    size_t size = class->measure(program, &config).weight_bytes;
    config.weights = WEIGHTS_Q8_0;
    if (class->measure(program, &config).weight_bytes < size)
        return "--weights q8_0 or q4_0, ";
    config.weights = WEIGHTS_Q4_0;
    return class->measure(program, &config).weight_bytes < size ? "--weights q4_0, " : "";
}

static int choose_sizes(struct runner *runner, const struct runner_config *config,
                        struct backend_config *backend, struct runner_limits limits,
                        struct error *error)
{
    struct backend_needs needs = config->backend->measure(&runner->network.program, backend);
    assert(needs.page_bytes > 0);
    struct backend_device card = {0};
    int r = config->backend->describe ? config->backend->describe(backend, &card, error) : 0;
    if (r < 0)
        return r;
    uint64_t budget = limits.host_bytes - MIN(limits.taken_bytes, limits.host_bytes);
    uint64_t weight_limit = runner_room(&card, needs, budget);
    bool fits_alone = needs.weight_bytes <= MIN(limits.host_bytes, card.total_bytes ?: UINT64_MAX);
    int code = limits.taken_bytes && fits_alone ? EAGAIN : ENOMEM;
    size_t pool = config->fit_kv ? needs.page_bytes : config->kv_bytes;
    if (card.total_bytes && needs.weight_bytes + pool > weight_limit)
        return error_set(error, code,
                         "the model needs %s for weights, %s for a step and %s for KV, and the %s "
                         "has %s free of %s; try %sa smaller --step-tokens or --kv-memory, which "
                         "each loaded model takes for itself, or --backend cpu",
                         units_size(needs.weight_bytes).text, units_size(needs.scratch_bytes).text,
                         units_size(pool).text, card.name, units_size(card.free_bytes).text,
                         units_size(card.total_bytes).text,
                         smaller_weights(&runner->network.program, config->backend, *backend));
    if (needs.weight_bytes > budget)
        return error_set(error, code,
                         "the weights need %s of memory, and there is %s for them; try %sa smaller "
                         "model, or kvserved's --model-memory",
                         units_size(needs.weight_bytes).text, units_size(budget).text,
                         smaller_weights(&runner->network.program, config->backend, *backend));
    if (needs.page_bytes > config->kv_bytes)
        return error_set(error, ENOMEM, "--kv-memory is %s, and one page of %d tokens needs %s",
                         units_size(config->kv_bytes).text, PAGE_TOKENS,
                         units_size(needs.page_bytes).text);

    uint64_t left = card.total_bytes ? (weight_limit - needs.weight_bytes) / (1 + limits.n_to_come)
                                     : host_room(limits.taken_bytes + needs.weight_bytes);
    left = MAX(left, needs.page_bytes);
    uint64_t kv_bytes = config->fit_kv ? MIN(config->kv_bytes, left) : config->kv_bytes;
    backend->n_pages = (int)MIN(kv_bytes / needs.page_bytes, PAGES_MAX);
    backend->context = MIN(backend->context, backend->n_pages * PAGE_TOKENS);
    double pin_share = (double)config->pin_bytes / (double)config->kv_bytes;
    runner->info = (struct runner_info){backend->context,
                                        backend->n_pages,
                                        needs.weight_bytes,
                                        needs.page_bytes,
                                        (size_t)round(pin_share * (double)kv_bytes),
                                        needs.scratch_bytes};
    return 0;
}

static struct page_key root_of(const struct runner *runner, const struct runner_config *config)
{
    static const char *const kv_types[] = {KV_TYPE_NAMES}, *const weights[] = {WEIGHTS_NAMES};
    const struct model *model = runner->model;
    const char *folder = runner->commons->memo_folder;
    mkdir(folder, 0700);
    CLEANUP(freep) char *memo = xasprintf("%s/%016" PRIx64, folder, model->stamp);
    bool unchanged = model->stamp && model_stamp(model->path) == model->stamp;
    struct checksum contents =
        fingerprint_program(&runner->network.program, unchanged ? memo : NULL);

    CLEANUP(freep)
    char *identity =
        xasprintf("%d %s %s %s %s %s", NUMERICS_VERSION, config->backend->name, config->isa,
                  weights[config->weights], kv_types[config->kv_type], checksum_hex(contents).text);
    return key_extend(runner->scheduler.hash, &(struct page_key){0}, identity, strlen(identity));
}

int runner_open(const struct model *model, const struct runner_config *config,
                struct runner_commons *commons, struct runner_limits limits, struct runner **out,
                struct error *error)
{
    CLEANUP(runner_closep) struct runner *runner = xmalloc(sizeof *runner);
    *runner = (struct runner){.model = model,
                              .commons = commons,
                              .pace.shared = config->shared,
                              .target_ns = config->target_ns};
    history_init(&runner->history);
    const struct program *program = &runner->network.program;
    struct backend_config backend = runner_backend_config(config, model->config.context);
    int r;
    if ((r = model_open_network(model, &runner->network, error)) < 0 ||
        (r = choose_sizes(runner, config, &backend, limits, error)) < 0 ||
        (r = config->backend->open(program, &backend, &runner->backend, error)) < 0)
        return r;

    runner->choices = xcalloc(config->max_seqs, sizeof *runner->choices);
    runner->cache = cache_new(&(struct cache_config){
        backend.n_pages, runner->info.page_bytes, &commons->budget, &mover_hooks, &runner->port});
    runner->port =
        (struct port){commons->mover, runner->backend, runner->cache, runner->info.page_bytes,
                      .saves = xcalloc(backend.n_pages, sizeof(struct save *))};
    scheduler_init(&runner->scheduler,
                   &(struct scheduler_config){config->max_seqs, config->max_tokens,
                                              program_attention_span(program), config->speculates},
                   runner->cache);
    runner->root = root_of(runner, config);
    *out = TAKE(runner);
    return 0;
}

void runner_close(struct runner *runner)
{
    if (!runner)
        return;
    scheduler_destroy(&runner->scheduler);
    history_free(&runner->history);
    cache_free(runner->cache);
    free(runner->port.saves);
    backend_close(runner->backend);
    model_close_network(&runner->network);
    free(runner->choices);
    free(runner);
}

void runner_plan(struct runner *runner, double work)
{
    struct scheduler *scheduler = &runner->scheduler;
    double ns_per_work = runner->pace.ns_per_work > 0 ? runner->pace.ns_per_work : INFINITY;
    int64_t now = clock_ns();
    scheduler->costs = (struct scheduler_costs){
        .swap = (runner->port.save_ns + runner->port.load_ns) / ns_per_work,
        .target = (double)runner->target_ns / ns_per_work,
        .impatient = runner->stalled_ns && now - runner->stalled_ns > PATIENCE_MS * NS_PER_MS,
    };
    scheduler_plan(scheduler, work);
    runner->stalled_ns = scheduler->stalled ? runner->stalled_ns ?: now : 0;
}

int runner_step(struct runner *runner, struct error *error)
{
    struct scheduler *scheduler = &runner->scheduler;
    int64_t start = clock_ns();
    runner->backend->class->submit(runner->backend, &scheduler->batch);
    int r = runner->backend->class->collect(runner->backend, runner->choices, error);
    if (r < 0)
        return r;
    pace_observe(&runner->pace, scheduler, clock_ns() - start);
    scheduler_advance(scheduler);
    return 0;
}
