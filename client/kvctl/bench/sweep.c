#include "client/kvctl/bench/sweep.h"

#include <errno.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "client/kvctl/bench/loadgen.h"
#include "client/kvctl/bench/metrics.h"
#include "client/kvctl/bench/results.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/random.h"

/* Leaves out ignored signals, as under nohup, since blocking one would make it pending. */
static sigset_t fatal_signals(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, numbers[i]);
    }
    return set;
}

static int hold_signals(void)
{
    sigset_t set = fatal_signals();
    int fd = signalfd(-1, &set, SFD_CLOEXEC);
    if (fd >= 0)
        sigprocmask(SIG_BLOCK, &set, NULL);
    return fd;
}

void sweep_release_signals(void)
{
    sigset_t set = fatal_signals();
    sigprocmask(SIG_UNBLOCK, &set, NULL);
}

static void put_limit(struct json_object *object, const char *key, int64_t limit)
{
    json_object_object_add(object, key, limit ? json_object_new_int64(limit) : NULL);
}

static struct json_object *begin_results(const struct target *target, const struct options *options)
{
    struct json_object *results = results_new();
    put_int(results, "started_ms", clock_unix_ms());
    target_describe(target, results);

    struct json_object *settings = put_object(results, "settings");
    put_int(settings, "seed", options->seed);
    put_int(settings, "max_tokens", options->n_reply);
    put_limit(settings, "requests", options->n_requests);
    put_int(settings, "time_ms", options->time_ms);
    put_limit(settings, "timeout_ms", options->timeout_ms);
    struct json_object *slo = put_object(settings, "targets");
    put_limit(slo, "first_token_ms", options->slo.first_token_ms);
    put_limit(slo, "inter_token_ms", options->slo.inter_token_ms);
    put_limit(slo, "end_to_end_ms", options->slo.end_to_end_ms);

    put_string(results, "stopped", NULL);
    put_array(results, "cells");
    return results;
}

static int measure(const struct loadgen_config *config, struct json_object *results,
                   struct error *error)
{
    CLEANUP(freep) char *skip_reason = target_skip_reason(config->target, config->work);
    CLEANUP(trace_free) struct trace trace = {0};
    int r = skip_reason ? 0 : loadgen_run(config, &trace, error);
    if (r < 0)
        return r;
    struct json_object *entry = results_add(results, config->work->cell);
    put_string(entry, "skipped", skip_reason);
    if (skip_reason)
        return 0;
    metrics_add(entry, &trace, config->options, target_gpu_bytes(config->target));
    struct json_object *with = results_counterpart(results, entry);
    if (with)
        put_metric(entry, "gain",
                   ratio(metric_at(with, OUTPUT_RATE), metric_at(entry, OUTPUT_RATE)));
    return 0;
}

int sweep_run(const struct cli *cli, const struct options *options, struct json_object **results)
{
    CLEANUP(target_close) struct target target;
    int status = target_open(cli, options->model, options->timeout_ms, &target);
    if (status)
        return status;
    CLEANUP(closep) int interrupts = hold_signals();
    *results = begin_results(&target, options);

    uint64_t salts = random_at(clock_unix_ms(), clock_ns()) ^ getpid();
    struct error error;
    int r = 0;
    for (size_t i = 0; i < options->n_cells && r >= 0; i++) {
        struct work work = {options->cells[i], (int)options->n_reply, target.n_ids, options->seed,
                            random_at(salts, i)};
        CLEANUP(freep)
        char *title = xasprintf("%zu/%zu %s", i + 1, options->n_cells, cell_name(work.cell).text);
        r = measure(&(struct loadgen_config){&target, options, &work, title, interrupts}, *results,
                    &error);
    }
    output_end_progress();
    if (r >= 0)
        return results_count_measured(*results)
                   ? 0
                   : output_fail(EXIT_FAILURE, "every cell was skipped; the first since %s",
                                 string_at(*results, "/cells/0/skipped"));
    put_string(*results, "stopped", error.message);
    return output_fail(r == -ECONNRESET ? EXIT_NO_DAEMON : EXIT_FAILURE, "%s", error.message);
}
