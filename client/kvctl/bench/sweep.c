#include "client/kvctl/bench/sweep.h"

#include <errno.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "client/kvctl/bench/drive.h"
#include "client/kvctl/bench/figures.h"
#include "client/kvctl/bench/results.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/random.h"

/* A blocked signal would be pending even if it were ignored, as under nohup. */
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

static struct json_object *begin_results(const struct subject *subject,
                                         const struct options *options)
{
    struct json_object *results = results_new();
    put_int(results, "started_ms", clock_unix_ms());
    subject_describe(subject, results);

    struct json_object *settings = put_object(results, "settings");
    put_int(settings, "seed", options->seed);
    put_int(settings, "max_tokens", options->n_reply);
    put_limit(settings, "requests", options->n_requests);
    put_int(settings, "time_ms", options->time_ms);
    put_limit(settings, "timeout_ms", options->timeout_ms);
    struct json_object *targets = put_object(settings, "targets");
    put_limit(targets, "first_token_ms", options->targets.first_token_ms);
    put_limit(targets, "inter_token_ms", options->targets.inter_token_ms);
    put_limit(targets, "end_to_end_ms", options->targets.end_to_end_ms);

    put_string(results, "stopped", NULL);
    put_array(results, "cells");
    return results;
}

static int measure(const struct drive_config *config, struct json_object *results,
                   struct error *error)
{
    CLEANUP(freep) char *objection = subject_objection(config->subject, config->work);
    CLEANUP(trace_free) struct trace trace = {0};
    int r = objection ? 0 : drive_cell(config, &trace, error);
    if (r < 0)
        return r;
    struct json_object *entry = results_add(results, config->work->cell);
    put_string(entry, "skipped", objection);
    if (objection)
        return 0;
    figures_add(entry, &trace, config->options, subject_card_bytes(config->subject));
    struct json_object *with = results_counterpart(results, entry);
    if (with)
        put_figure(entry, "gain",
                   ratio(figure_at(with, OUTPUT_RATE), figure_at(entry, OUTPUT_RATE)));
    return 0;
}

int sweep_run(const struct cli *cli, const struct options *options, struct json_object **results)
{
    CLEANUP(subject_close) struct subject subject;
    int status = subject_open(cli, options->model, options->timeout_ms, &subject);
    if (status)
        return status;
    CLEANUP(closep) int interrupts = hold_signals();
    *results = begin_results(&subject, options);

    uint64_t salts = random_at(clock_unix_ms(), clock_ns()) ^ getpid();
    struct error error;
    int r = 0;
    for (size_t i = 0; i < options->n_cells && r >= 0; i++) {
        struct work work = {options->cells[i], (int)options->n_reply, subject.n_ids, options->seed,
                            random_at(salts, i)};
        CLEANUP(freep)
        char *title = xasprintf("%zu/%zu %s", i + 1, options->n_cells, cell_name(work.cell).text);
        r = measure(&(struct drive_config){&subject, options, &work, title, interrupts}, *results,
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
