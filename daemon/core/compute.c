#include "daemon/core/compute.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/base/clock.h"
#include "common/base/machine.h"
#include "common/base/units.h"
#include "daemon/core/log.h"
#include "libkv/selftest/selftest.h"

static void log_kernel(const char *kernel, uint64_t n_calls, double ms)
{
    log_line("profile: %s %" PRIu64 " %.3f", kernel, n_calls, ms);
}

static int choose_sizes(const struct options *options, struct compute *compute, struct error *error)
{
    struct runner_config *config = &compute->runner;
    uint64_t gpu_bytes = compute->gpu.total_bytes;
    config->n_threads = config->backend == &backend_cpu ? options->n_threads : 1;
    config->max_tokens = options->step_tokens ?: gpu_bytes ? 4096 : 256;
    config->max_seqs = options->max_seqs ?: gpu_bytes ? 256 : 64;
    config->max_seqs = MIN(config->max_seqs, config->max_tokens);
    config->speculates = strcmp(options->speculate, "auto") == 0;
    config->shared = options->shared;
    config->fit_kv = !options->kv_memory;
    if (strcmp(options->eviction, "tail") == 0)
        config->target_ns = options->first_token_target_ms * NS_PER_MS;

    const char *pool = gpu_bytes ? "100%" : "25%", *ram = gpu_bytes ? "25%" : "0";
    int r;
    if ((r = units_parse_size(options->kv_memory ?: pool, gpu_bytes ?: machine_memory(),
                              &config->kv_bytes, error)) < 0 ||
        (r = units_parse_size(options->kv_ram ?: ram, machine_memory(), &config->ram_bytes,
                              error)) < 0)
        return r;
    r = units_parse_size(options->kv_pin, config->kv_bytes, &config->pin_bytes, error);
    config->pin_bytes = MIN(config->pin_bytes, config->kv_bytes);
    return r;
}

/* kvctl starts a private daemon without flags, so the advice names the setting too. */
static int card_error(const struct options *options, int result, struct error *error)
{
    struct error cause = *error;
    error_format(error,
                 "the card cannot be used: %.500s. To use the CPU, pass --backend cpu, or put "
                 "`backend = cpu` in %s",
                 cause.message, options->config ?: "~/.config/kvserved/kvserved.conf");
    return result;
}

int compute_choose(const struct options *options, struct compute *out, struct error *error)
{
    static const char *const kv_types[] = {KV_TYPE_NAMES, NULL};
    static const char *const weights[] = {WEIGHTS_NAMES, NULL};
    struct runner_config *config = &out->runner;
    *out = (struct compute){.runner = {
                                .weights = units_parse_choice(options->weights, weights, error),
                                .kv_type = units_parse_choice(options->kv_type, kv_types, error),
                                .context = options->context,
                                .device = options->device,
                                .profile = options->profile ? log_kernel : NULL,
                            }};
    struct backend_config wanted = {.isa = strcmp(options->isa, "auto") ? options->isa : NULL,
                                    .device = options->device};
    struct error passed_over;
    int r = backend_choose(options->backend, &wanted, &config->backend, &config->isa, &passed_over,
                           error);
    if (r == -ENODEV || (r >= 0 && config->backend->describe &&
                         (r = config->backend->describe(&wanted, &out->gpu, error)) < 0))
        return card_error(options, r, error);
    if (r < 0 || (r = choose_sizes(options, out, error)) < 0)
        return r;

    if (out->gpu.total_bytes)
        log_line("back end %s (%s, %s, %s free)", config->backend->name, out->gpu.name, config->isa,
                 units_size(out->gpu.free_bytes).text);
    else
        log_line("back end %s (%s, %d threads)%s%s", config->backend->name, config->isa,
                 config->n_threads, *passed_over.message ? ", since " : "", passed_over.message);
    return 0;
}

static int run_self_test(const struct compute *compute, struct buf *table, struct error *error)
{
    const struct runner_config *runner = &compute->runner;
    struct backend_config config = {.kv_type = runner->kv_type,
                                    .isa = runner->isa,
                                    .n_threads = runner->n_threads,
                                    .device = runner->device};
    return selftest_run(runner->backend, &config, !table, table, error);
}

int compute_check(const struct options *options, const struct compute *compute, struct error *error)
{
    int r = compute->gpu.total_bytes ? run_self_test(compute, NULL, error) : 0;
    return r < 0 ? card_error(options, r, error) : 0;
}

int compute_self_test(const struct compute *compute, struct error *error)
{
    CLEANUP(buf_free) struct buf table = {0};
    int r = run_self_test(compute, &table, error);
    if (fputs(buf_string(&table), stdout) < 0 || fflush(stdout) != 0)
        return error_errno(error, "cannot write the table");
    return r;
}
