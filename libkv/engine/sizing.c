#include "libkv/engine/sizing.h"

#include <assert.h>
#include <errno.h>
#include <math.h>

#include "common/base/machine.h"
#include "common/base/units.h"
#include "libkv/cache/groups.h"
#include "libkv/model/arch/hparams.h"

enum { PAGES_MAX = 1 << 22 };

/* Under a limit on address space, this much is left for the heap. */
enum { HEAP_RESERVE_BYTES = 96 << 20 };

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

struct backend_needs runner_measure(const struct program *program,
                                    const struct runner_config *config,
                                    const struct backend_config *backend)
{
    struct backend_needs needs = config->backend->measure(program, backend);
    if (!config->speculates)
        needs.layout.n_draft_pages = needs.layout.max_draft = 0;
    return needs;
}

uint64_t runner_host_memory(void)
{
    return machine_memory() / 10 * 9; /* The rest of the machine needs some. */
}

void runner_limits_add(struct runner_limits *limits, const struct runner_info *info)
{
    limits->taken_bytes += info->weight_bytes;
    limits->pool_bytes += info->n_pages * info->page_bytes;
    limits->n_to_come -= limits->n_to_come > 0;
}

static uint64_t minus(uint64_t bytes, uint64_t taken)
{
    return bytes - MIN(taken, bytes);
}

uint64_t runner_available_bytes(const struct backend_device *card, struct backend_needs needs,
                                uint64_t host_bytes, uint64_t address_bytes)
{
    /* cuBLAS, graphs and the desktop need some of the card too. */
    if (card->total_bytes)
        return minus(card->free_bytes - card->free_bytes / 10, needs.scratch_bytes);
    return MIN(host_bytes, minus(address_bytes, needs.scratch_bytes + HEAP_RESERVE_BYTES));
}

/* For an error's list of advice: the values of --weights that would shrink this model, or "". */
static const char *quantisation_advice(const struct program *program,
                                       const struct backend_class *class,
                                       struct backend_config config)
{
    size_t size = class->measure(program, &config).weight_bytes;
    config.weights = WEIGHTS_Q8_0;
    if (class->measure(program, &config).weight_bytes < size)
        return "--weights q8_0 or q4_0, ";
    config.weights = WEIGHTS_Q4_0;
    return class->measure(program, &config).weight_bytes < size ? "--weights q4_0, " : "";
}

/* The inputs for sizing one model. */
struct sizing {
    const struct runner_config *config;
    struct runner_limits limits;
    struct backend_needs needs;
    struct backend_device card;
    const char *advice; /* from quantisation_advice */
    uint64_t min_pool_bytes;
    uint64_t min_sequence_bytes; /* for a sequence of PAGE_TOKENS tokens */
    struct error *error;
};

/* EAGAIN makes the caller unload other models, so return it only if the weights could then fit. */
static int shortage_errno(const struct sizing *s)
{
    uint64_t most = MIN(s->limits.budget_bytes, s->card.total_bytes ?: UINT64_MAX);
    return s->limits.taken_bytes && s->needs.weight_bytes <= most ? EAGAIN : ENOMEM;
}

static int size_on_card(const struct sizing *s, uint64_t *pool)
{
    uint64_t available = runner_available_bytes(&s->card, s->needs, 0, 0);
    if (s->needs.weight_bytes + s->min_pool_bytes > available)
        return error_set(
            s->error, shortage_errno(s),
            "the model needs %s for weights, %s for a step and %s for KV, and the %s "
            "has %s free of %s; try %sa smaller --step-tokens or --kv-memory, which "
            "each loaded model takes for itself, or --backend cpu",
            units_size(s->needs.weight_bytes).text, units_size(s->needs.scratch_bytes).text,
            units_size(s->min_pool_bytes).text, s->card.name, units_size(s->card.free_bytes).text,
            units_size(s->card.total_bytes).text, s->advice);
    uint64_t share = (available - s->needs.weight_bytes) / (1 + s->limits.n_to_come);
    *pool = MAX(MIN(s->config->kv_bytes, share), s->min_pool_bytes);
    return 0;
}

/*
 * A model gets the pool that it would have alone, so that its context length does not depend on
 * which other models are loaded. Models whose weights and full pools do not fit together take
 * turns.
 */
static int size_on_host(const struct sizing *s, uint64_t *pool)
{
    const struct runner_config *config = s->config;
    uint64_t weights = s->needs.weight_bytes, host = minus(runner_host_memory(), config->ram_bytes);
    *pool = MAX(MIN(config->kv_bytes, minus(host, weights)), s->min_pool_bytes);
    uint64_t pools = MIN(config->kv_bytes, s->limits.pool_bytes + *pool);
    if (config->fit_kv && s->limits.taken_bytes && s->limits.taken_bytes + weights + pools > host)
        return error_set(s->error, shortage_errno(s),
                         "the model does not fit beside the loaded models");

    uint64_t available =
        runner_available_bytes(&s->card, s->needs, UINT64_MAX, machine_address_room());
    if (weights + (s->limits.taken_bytes ? *pool : s->min_pool_bytes) > available)
        return error_set(s->error, shortage_errno(s),
                         "the model needs %s for weights and %s for KV, and the limit of `ulimit "
                         "-v` or `ulimit -d` leaves %s; raise it, or try %sa smaller --kv-memory",
                         units_size(weights).text, units_size(s->min_pool_bytes).text,
                         units_size(available).text, s->advice);
    *pool = MIN(*pool, available - weights);
    return 0;
}

static int check_budgets(const struct sizing *s)
{
    uint64_t budget = minus(s->limits.budget_bytes, s->limits.taken_bytes);
    if (s->needs.weight_bytes > budget)
        return error_set(s->error, shortage_errno(s),
                         "the weights need %s of memory, and there is %s for them; try %sa smaller "
                         "model, or kvserved's --model-memory",
                         units_size(s->needs.weight_bytes).text, units_size(budget).text,
                         s->advice);
    if (s->min_sequence_bytes > s->config->kv_bytes)
        return error_set(s->error, ENOMEM, "--kv-memory is %s, and one %s of %d tokens needs %s",
                         units_size(s->config->kv_bytes).text,
                         groups_need_snapshots(&s->needs.layout) ? "sequence" : "page", PAGE_TOKENS,
                         units_size(s->min_sequence_bytes).text);
    return 0;
}

int runner_choose_sizes(const struct program *program, const struct runner_config *config,
                        struct backend_config *backend, struct runner_limits limits,
                        struct runner_info *info, struct error *error)
{
    const struct backend_class *class = config->backend;
    struct sizing s = {config, limits, runner_measure(program, config, backend),
                       .advice = quantisation_advice(program, class, *backend), .error = error};
    const struct cache_layout *layout = &s.needs.layout;
    size_t page_bytes = layout->page_bytes;
    assert(page_bytes > 0);
    s.min_sequence_bytes =
        groups_sequence_pages(layout, 0, PAGE_TOKENS, config->max_tokens) * page_bytes;
    s.min_pool_bytes = info->n_pages    ? info->n_pages * page_bytes
                       : config->fit_kv ? s.min_sequence_bytes
                                        : config->kv_bytes;
    uint64_t pool = 0;
    int r = class->describe ? class->describe(backend, &s.card, error) : 0;
    if (r < 0 || (s.card.total_bytes && (r = size_on_card(&s, &pool)) < 0) ||
        (r = check_budgets(&s)) < 0 || (!s.card.total_bytes && (r = size_on_host(&s, &pool)) < 0))
        return r;

    backend->n_pages = info->n_pages ?: (int)MIN(pool / page_bytes, PAGES_MAX);
    backend->context =
        groups_context(layout, backend->n_pages, backend->context, config->max_tokens);
    double pin_share = (double)config->pin_bytes / (double)config->kv_bytes;
    *info = (struct runner_info){
        .context = backend->context,
        .n_pages = backend->n_pages,
        .weight_bytes = s.needs.weight_bytes,
        .page_bytes = page_bytes,
        .pin_bytes = (size_t)round(pin_share * (double)pool),
        .scratch_bytes = s.needs.scratch_bytes,
        .address_bytes = program_file_bytes(program) + s.needs.weight_bytes +
                         s.needs.scratch_bytes + backend->n_pages * page_bytes,
        .layout = *layout,
    };
    return 0;
}
