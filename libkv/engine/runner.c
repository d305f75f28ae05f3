#include "engine/runner.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/units.h"

/* Raise this whenever a change to the kernels changes a bit of what the cache stores. */
enum { NUMERICS_VERSION = 1 };

enum { PAGES_MAX = 1 << 22 };

DEFINE_CLEANUP(struct runner *, runner_close)

/* What a card has for weights and pages. cuBLAS, graphs and the desktop need some of it too. */
static int find_room(const struct runner_config *config, const struct backend_config *backend,
                     struct backend_needs needs, uint64_t *room, struct error *error)
{
    struct backend_device card;
    int r = config->backend->describe(backend, &card, error);
    if (r < 0)
        return r;
    size_t pool = config->fit_kv ? needs.page_bytes : config->kv_bytes;
    size_t usable = card.free_bytes - card.free_bytes / 10;
    if (needs.weight_bytes + needs.scratch_bytes + pool > usable)
        return error_set(error, ENOMEM,
                         "the model needs %s for weights, %s for a step and %s for KV, and the %s "
                         "has %s free of %s; try %sa smaller --step-tokens or --kv-memory, which "
                         "each loaded model takes for itself, or --backend cpu",
                         units_size(needs.weight_bytes).text, units_size(needs.scratch_bytes).text,
                         units_size(pool).text, card.name, units_size(card.free_bytes).text,
                         units_size(card.total_bytes).text,
                         config->quantise ? "" : "--weights q8_0, ");
    *room = usable - needs.scratch_bytes;
    return 0;
}

static int choose_sizes(struct runner *runner, const struct runner_config *config,
                        struct backend_config *backend, uint64_t weight_limit, struct error *error)
{
    backend->context = MIN(runner->model->config.context, config->context ?: CONTEXT_MAX);
    struct backend_needs needs = config->backend->measure(&runner->network.program, backend);
    int r = config->backend->describe ? find_room(config, backend, needs, &weight_limit, error) : 0;
    if (r < 0)
        return r;
    if (needs.weight_bytes > weight_limit)
        return error_set(error, ENOMEM, "the weights need %s of memory, and there is %s for them%s",
                         units_size(needs.weight_bytes).text, units_size(weight_limit).text,
                         config->quantise ? "" : "; kvserved --weights q8_0 about halves them");
    if (needs.page_bytes > config->kv_bytes)
        return error_set(error, ENOMEM, "--kv-memory is %s, and one page of %d tokens needs %s",
                         units_size(config->kv_bytes).text, PAGE_TOKENS,
                         units_size(needs.page_bytes).text);

    uint64_t left = MAX(weight_limit - needs.weight_bytes, needs.page_bytes);
    uint64_t kv_bytes = config->fit_kv ? MIN(config->kv_bytes, left) : config->kv_bytes;
    backend->n_pages = (int)MIN(kv_bytes / needs.page_bytes, PAGES_MAX);
    backend->context = MIN(backend->context, backend->n_pages * PAGE_TOKENS);
    runner->info = (struct runner_info){backend->context, backend->n_pages, needs.weight_bytes,
                                        needs.page_bytes};
    return 0;
}

static void release_memory(void *context, int page)
{
    struct backend *backend = context;
    backend->class->release_page(backend, page);
}

int runner_open(const struct model *model, const struct runner_config *config,
                struct cache_budget *budget, uint64_t weight_limit, struct runner **out,
                struct error *error)
{
    CLEANUP(runner_closep) struct runner *runner = xcalloc(1, sizeof *runner);
    runner->model = model;
    const struct program *program = &runner->network.program;
    struct backend_config backend = {
        .quantise = config->quantise,
        .kv_type = config->kv_type,
        .isa = config->isa,
        .device = config->device,
        .profile = config->profile,
        .n_threads = config->n_threads,
        .max_tokens = config->max_tokens,
        .max_seqs = config->max_seqs,
        .max_outputs = config->max_seqs,
    };
    int r;
    if ((r = model_open_network(model, &runner->network, error)) < 0 ||
        (r = choose_sizes(runner, config, &backend, weight_limit, error)) < 0 ||
        (r = config->backend->open(program, &backend, &runner->backend, error)) < 0)
        return r;

    runner->choices = xcalloc(config->max_seqs, sizeof *runner->choices);
    runner->cache = cache_new(&(struct cache_config){backend.n_pages, runner->info.page_bytes,
                                                     budget, release_memory, runner->backend});
    scheduler_init(&runner->scheduler,
                   &(struct scheduler_config){config->max_seqs, config->max_tokens,
                                              program_attention_span(program)},
                   runner->cache);

    CLEANUP(freep)
    char *identity = xasprintf("%d %s %s %s f16 %s", NUMERICS_VERSION, config->backend->name,
                               config->isa, config->quantise ? "q8_0" : "native", model->folder);
    runner->root = key_extend(runner->scheduler.hash, &runner->root, identity, strlen(identity));
    *out = TAKE(runner);
    return 0;
}

void runner_close(struct runner *runner)
{
    if (!runner)
        return;
    scheduler_destroy(&runner->scheduler);
    cache_free(runner->cache);
    backend_close(runner->backend);
    model_close_network(&runner->network);
    free(runner->choices);
    free(runner);
}

int runner_step(struct runner *runner, struct error *error)
{
    struct scheduler *scheduler = &runner->scheduler;
    if (scheduler->batch.n_tokens == 0)
        return 0;

    int64_t start = clock_ns();
    runner->backend->class->submit(runner->backend, &scheduler->batch);
    int r = runner->backend->class->collect(runner->backend, runner->choices, error);
    if (r < 0)
        return r;
    int64_t ns = clock_ns() - start;
    runner->busy_ns += ns;
    pace_observe(&runner->pace, scheduler, ns);
    scheduler_advance(scheduler);
    return 0;
}
