#include "libkv/engine/engine.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "libkv/engine/cache_command.h"
#include "libkv/engine/job.h"
#include "libkv/engine/stats_snapshot.h"
#include "libkv/sched/rebalance.h"

/* While sequences are waiting for the disk, retry this often in case the disk never answers. */
enum { STALL_POLL_MS = 250 };

/* Queue positions are recomputed this often, and whenever a job arrives. */
enum { QUEUE_UPDATE_MS = 250 };

/*
 * A turn replaces its conversation's snapshots, which are large. So they are written only once the
 * engine is idle and the model's latest such turn is this old, if eviction has not written them.
 */
#define SNAPSHOT_SAVE_DELAY_NS (60 * (int64_t)NS_PER_S)

enum { JOB_BUCKETS = 1024 };

/* A dropped runner keeps its slot until its offloader ops have finished. */
enum { RUNNER_SLOTS = 4 * ENGINE_RUNNERS_MAX };

/* A message from the calling thread to the engine thread. */
struct command {
    struct task task;
    struct engine *engine;
    enum { ADD_RUNNER, DROP_RUNNER, SLEEP, WAKE, SUBMIT, CANCEL, PAUSE, CACHE_COMMAND, STOP } kind;
    struct job_spec spec; /* Each kind reads the fields that it needs. */
    struct cache_command cache_command;
    enum finish finish;
    struct backend *backend;
};

struct engine {
    pthread_t thread;
    struct mailbox tasks; /* commands, and offloader ops that have run */
    struct mailbox *events;
    uint64_t n_cache_commands_sent; /* Only the calling thread uses this. */

    /* Only the engine thread uses these. */
    struct runner_shared shared;
    struct runner *runners[RUNNER_SLOTS];
    struct scheduler *schedulers[RUNNER_SLOTS]; /* of the runners that are awake */
    int n_runners, n_schedulers;
    struct list jobs[JOB_BUCKETS]; /* a hash table, by id */
    struct list pending_events;    /* posted by `publish` */
    uint64_t n_cache_commands;     /* started so far */
    struct engine_status totals;   /* It counts only closed runners' evictions and preemptions. */
    int64_t mean_job_ns;           /* moving average of the time from admission to a job's end */
    bool has_new_jobs, stopping;
    struct error failure; /* Once a back end is lost, every job fails with this. */

    struct stats_snapshot snapshot;
    atomic_uint_least64_t heartbeat; /* counts steps, offloader ops and idle waits */
    atomic_bool is_idle;
};

static struct job *job_of(struct sequence *seq)
{
    return CONTAINER_OF(seq, struct job, seq);
}

static struct job *find_job(const struct engine *engine, uint64_t id)
{
    list_for_each (struct job, job, &engine->jobs[id % JOB_BUCKETS], link)
        if (job->spec.id == id)
            return job;
    return NULL;
}

static void add_runner(struct engine *engine, struct runner *runner)
{
    assert(engine->n_runners < RUNNER_SLOTS);
    engine->runners[engine->n_runners++] = runner;
}

static void list_schedulers(struct engine *engine)
{
    engine->n_schedulers = 0;
    for (int i = 0; i < engine->n_runners; i++)
        if (!engine->runners[i]->asleep)
            engine->schedulers[engine->n_schedulers++] = &engine->runners[i]->scheduler;
}

static void close_runner(struct engine *engine, int i)
{
    struct runner *runner = engine->runners[i];
    engine->runners[i] = engine->runners[--engine->n_runners];
    engine->totals.n_evictions += cache_evictions(runner->cache);
    engine->totals.n_preemptions += runner->scheduler.n_preemptions;
    pins_remove_from(&engine->shared.pins, runner->cache);
    engine->shared.budget.free_bytes += cache_committed_bytes(runner->cache);
    runner_close(runner);
}

static void start_stopping(struct engine *engine)
{
    engine->stopping = true;
    for (int i = 0; i < JOB_BUCKETS; i++)
        list_for_each (struct job, job, &engine->jobs[i], link)
            job_finish(job, FINISH_CANCELLED, &engine->pending_events);
    for (int i = 0; i < engine->n_runners && !*engine->failure.message; i++)
        cache_save_held(engine->runners[i]->cache);
}

static void run_command(struct task *task)
{
    CLEANUP(freep) struct command *command = CONTAINER_OF(task, struct command, task);
    struct engine *engine = command->engine;
    const struct job_spec *spec = &command->spec;
    struct job *job =
        command->kind == CANCEL || command->kind == PAUSE ? find_job(engine, spec->id) : NULL;
    switch (command->kind) {
    case ADD_RUNNER:
        add_runner(engine, spec->runner);
        break;
    case DROP_RUNNER:
        cache_save_held(spec->runner->cache);
        spec->runner->dropped = true;
        break;
    case SLEEP:
        runner_start_sleep(spec->runner);
        break;
    case WAKE:
        runner_wake(spec->runner, command->backend);
        break;
    case SUBMIT:
        job = job_new(spec);
        engine->has_new_jobs = true;
        list_insert_before(&engine->jobs[spec->id % JOB_BUCKETS], &job->link);
        if (*engine->failure.message)
            job_fail(job, -EIO, &engine->failure, &engine->pending_events);
        break;
    case CANCEL:
        if (job)
            job_finish(job, command->finish, &engine->pending_events);
        break;
    case PAUSE:
        if (job && spec->paused)
            scheduler_remove(&job->spec.runner->scheduler, &job->seq, false);
        else if (job)
            scheduler_add(&job->spec.runner->scheduler, &job->seq);
        break;
    case CACHE_COMMAND:
        engine->n_cache_commands++;
        cache_command_start(&command->cache_command,
                            &(struct cache_command_context){&engine->shared, engine->runners,
                                                            engine->n_runners,
                                                            &engine->pending_events});
        break;
    case STOP:
        start_stopping(engine);
        break;
    }
}

/* Updates the snapshot before posting events, so that statistics are never older than an event. */
static void publish(struct engine *engine)
{
    engine->totals.pinned_bytes = engine->shared.budget.pinned_bytes;
    stats_snapshot_update(&engine->snapshot, engine->runners, engine->n_runners, &engine->totals,
                          engine->n_cache_commands);
    mailbox_post_all(engine->events, &engine->pending_events);
}

static void note_admissions(const struct scheduler *s)
{
    int64_t now = clock_ns();
    list_for_each (struct sequence, seq, &s->running, link)
        job_of(seq)->admitted_ns = job_of(seq)->admitted_ns ?: now;
}

/* Gives each waiting job its estimated position in the queue and its estimated wait. */
static void notify_queue_positions(struct engine *engine, const struct scheduler *s, int64_t now)
{
    list_for_each (struct tenant_queue, queue, &s->queues.active, link) {
        int index = 0;
        list_for_each (struct sequence, seq, &queue->waiting, link) {
            int position = 1 + fair_queue_count_ahead(&s->queues, queue, index++);
            job_note_queued(job_of(seq), position,
                            engine->mean_job_ns * position / MAX(s->n_running, 1), now,
                            &engine->pending_events);
        }
    }
}

/* Gives each job in the batch its sampled tokens. */
static void process_outputs(struct engine *engine, const struct runner *runner)
{
    const struct scheduler *s = &runner->scheduler;
    const struct sampled_token *sampled = runner->sampled;
    for (int i = 0; i < s->batch.n_seqs; i++) {
        struct job *job = job_of(s->scheduled[i]);
        int64_t admitted_ns = job->admitted_ns;
        int n_outputs = job->seq.n_outputs;
        if (job_advance(job, sampled, &engine->pending_events))
            engine->mean_job_ns +=
                (clock_ns() - admitted_ns - engine->mean_job_ns) / (engine->mean_job_ns ? 8 : 1);
        sampled += n_outputs;
    }
}

/* Plans and runs one step of a runner. Returns whether the runner made progress. */
static bool step(struct engine *engine, struct runner *runner)
{
    struct scheduler *s = &runner->scheduler;
    runner_watch_restore(runner);
    if (runner->asleep && engine->has_new_jobs)
        notify_queue_positions(engine, s, clock_ns());
    if (runner->asleep || !scheduler_best_ranked(s) || *engine->failure.message)
        return false;
    rebalance_memory(s, engine->schedulers, engine->n_schedulers);
    runner_plan(runner,
                step_budget_work(&runner->step_budget, engine->schedulers, engine->n_schedulers));
    struct sequence *unschedulable = scheduler_unschedulable(s);
    if (unschedulable)
        job_end_unschedulable(job_of(unschedulable), &engine->pending_events);
    note_admissions(s);
    int64_t now = clock_ns();
    if (engine->has_new_jobs || now - runner->notified_ns > QUEUE_UPDATE_MS * NS_PER_MS)
        notify_queue_positions(engine, s, runner->notified_ns = now);
    if (s->batch.n_tokens == 0)
        return unschedulable;
    publish(engine);

    runner_submit(runner);
    for (int i = 0; i < s->batch.n_seqs; i++)
        job_make_mask(job_of(s->scheduled[i])); /* while a GPU runs the forward pass */
    if (runner_collect(runner, &engine->failure) >= 0) {
        engine->totals.busy_ns += clock_ns() - runner->submitted_ns;
        engine->shared.n_steps++;
        engine->heartbeat++;
        histogram_add(&engine->totals.batch_tokens, s->batch.n_tokens);
        histogram_add(&engine->totals.batch_seqs, s->batch.n_seqs);
        process_outputs(engine, runner);
        return true;
    }
    for (int i = 0; i < JOB_BUCKETS; i++)
        list_for_each (struct job, job, &engine->jobs[i], link)
            job_fail(job, -EIO, &engine->failure, &engine->pending_events);
    engine_event_add_failure(&engine->pending_events, EVENT_BROKEN, 0, -EIO, &engine->failure);
    return false;
}

static bool has_sequences(const struct engine *engine)
{
    for (int i = 0; i < engine->n_schedulers; i++)
        if (scheduler_best_ranked(engine->schedulers[i]))
            return true;
    return false;
}

/* Saves the held snapshots that are due. Returns the milliseconds until more are; or -1. */
static int save_snapshots(struct engine *engine)
{
    int64_t wait_ns = INT64_MAX;
    for (int i = 0; i < engine->n_runners && !*engine->failure.message; i++) {
        struct runner *runner = engine->runners[i];
        if (!runner->unsaved_ns)
            continue;
        int64_t left_ns = runner->unsaved_ns + SNAPSHOT_SAVE_DELAY_NS - clock_ns();
        if (left_ns > 0) {
            wait_ns = MIN(wait_ns, left_ns);
        } else {
            cache_save_held(runner->cache);
            runner->unsaved_ns = 0;
        }
    }
    return wait_ns == INT64_MAX ? -1 : (int)DIV_UP(wait_ns, NS_PER_MS);
}

static void wait_for_tasks(struct engine *engine)
{
    bool is_idle = !has_sequences(engine);
    int timeout_ms = is_idle ? save_snapshots(engine) : STALL_POLL_MS;
    publish(engine);
    engine->is_idle = is_idle;
    poll(&(struct pollfd){engine->tasks.fd, POLLIN, 0}, 1, timeout_ms);
    engine->heartbeat += is_idle;
    engine->is_idle = false;
}

/*
 * If the folder of pages was deleted or replaced, sessions may have gone with it, so older pages
 * stop being held. A session that survives holds its pages again at its next turn.
 */
static void note_lost_folder(struct engine *engine)
{
    int64_t lost_ms = tiers_take_loss(offloader_tiers(engine->shared.offloader));
    for (int i = 0; lost_ms && i < engine->n_runners; i++) {
        cache_unhold_until(engine->runners[i]->cache, NULL, lost_ms);
        cache_save_held(engine->runners[i]->cache);
    }
}

/* Runs new commands, finishes offloader ops, and closes the runners that were waiting for ops. */
static void finish_tasks(struct engine *engine)
{
    struct list tasks;
    list_init(&tasks);
    mailbox_take(&engine->tasks, false, &tasks);
    list_for_each (struct task, task, &tasks, link) {
        engine->heartbeat += task->finish != run_command;
        task->finish(task);
    }
    note_lost_folder(engine);
    for (int i = engine->n_runners; i-- > 0;) {
        struct runner *runner = engine->runners[i];
        if (runner->pool.n_pending_ops > 0)
            continue;
        if (runner->asleep && runner->backend) {
            runner_finish_sleep(runner);
            engine_event_add(&engine->pending_events, EVENT_CLOSED, 0);
        }
        if (runner->dropped) {
            close_runner(engine, i);
            engine_event_add(&engine->pending_events, EVENT_CLOSED, 0);
        }
    }
    list_schedulers(engine);
}

/* Each round handles messages, then gives every runner one step. It sleeps if none progressed. */
static void *engine_main(void *argument)
{
    struct engine *engine = argument;
    const struct offloader *offloader = engine->shared.offloader;
    pthread_setname_np(pthread_self(), "engine");
    for (bool busy = false; !engine->stopping || !offloader_is_idle(offloader);) {
        if (!busy)
            wait_for_tasks(engine);
        finish_tasks(engine);
        busy = false;
        for (int i = 0; i < engine->n_runners && offloader_is_ready(offloader); i++)
            busy |= step(engine, engine->runners[i]);
        engine->has_new_jobs = false;
    }
    publish(engine);
    return NULL;
}

static void send_command(struct engine *engine, struct command command)
{
    command.task.finish = run_command;
    command.engine = engine;
    struct command *copy = xmemdup(&command, sizeof command);
    mailbox_post(&engine->tasks, &copy->task.link);
}

static void engine_free(struct engine *engine)
{
    offloader_stop(engine->shared.offloader);
    while (engine->n_runners > 0)
        close_runner(engine, 0);
    mailbox_destroy(&engine->tasks);
    stats_snapshot_destroy(&engine->snapshot);
    free(engine);
}

int engine_start(const struct engine_config *config, struct mailbox *events, struct engine **out,
                 struct error *error)
{
    struct engine *engine = xcalloc(1, sizeof *engine);
    engine->events = events;
    engine->shared.budget = (struct cache_budget){config->kv_bytes, config->kv_bytes, 0};
    engine->shared.memo_folder = config->memo_folder;
    list_init(&engine->shared.pins);
    for (int i = 0; i < JOB_BUCKETS; i++)
        list_init(&engine->jobs[i]);
    list_init(&engine->pending_events);
    stats_snapshot_init(&engine->snapshot);

    int r = mailbox_init(&engine->tasks, error);
    if (r >= 0)
        r = offloader_start(&config->tiers, &engine->tasks, &engine->shared.offloader, error);
    if (r >= 0 && (errno = pthread_create(&engine->thread, NULL, engine_main, engine)))
        r = error_errno(error, "cannot start the engine's thread");
    if (r < 0)
        engine_free(engine);
    else
        *out = engine;
    return r;
}

void engine_stop(struct engine *engine)
{
    if (!engine)
        return;
    send_command(engine, (struct command){.kind = STOP});
    pthread_join(engine->thread, NULL);
    engine_free(engine);
}

struct runner_shared *engine_shared(struct engine *engine)
{
    return &engine->shared;
}

void engine_add_runner(struct engine *engine, struct runner *runner)
{
    send_command(engine, (struct command){.kind = ADD_RUNNER, .spec.runner = runner});
}

void engine_drop_runner(struct engine *engine, struct runner *runner)
{
    send_command(engine, (struct command){.kind = DROP_RUNNER, .spec.runner = runner});
}

void engine_sleep_runner(struct engine *engine, struct runner *runner)
{
    send_command(engine, (struct command){.kind = SLEEP, .spec.runner = runner});
}

void engine_wake_runner(struct engine *engine, struct runner *runner, struct backend *backend)
{
    runner->is_restoring = true; /* so that the caller sees it at once */
    send_command(engine, (struct command){.kind = WAKE, .spec.runner = runner, .backend = backend});
}

void engine_submit(struct engine *engine, const struct job_spec *spec)
{
    send_command(engine, (struct command){.kind = SUBMIT, .spec = *spec});
}

void engine_cancel(struct engine *engine, uint64_t id, enum finish finish)
{
    send_command(engine, (struct command){.kind = CANCEL, .spec.id = id, .finish = finish});
}

void engine_pause(struct engine *engine, uint64_t id, bool paused)
{
    send_command(engine, (struct command){.kind = PAUSE, .spec = {.id = id, .paused = paused}});
}

void engine_send_cache_command(struct engine *engine, const struct cache_command *cache_command)
{
    send_command(engine, (struct command){.kind = CACHE_COMMAND, .cache_command = *cache_command});
    engine->n_cache_commands_sent++;
}

bool engine_stats_are_current(struct engine *engine)
{
    uint64_t n_cache_commands;
    stats_snapshot_totals(&engine->snapshot, &n_cache_commands);
    return n_cache_commands == engine->n_cache_commands_sent;
}

struct engine_status engine_status(struct engine *engine, const struct account *account)
{
    struct engine_status status = stats_snapshot_totals(&engine->snapshot, &(uint64_t){0});
    if (account)
        status.pinned_bytes = account->pinned_bytes;
    for (enum tier tier = TIER_RAM; tier < N_TIERS; tier++)
        status.tiers[tier] = tiers_usage(offloader_tiers(engine->shared.offloader), account, tier);
    return status;
}

struct runner_status engine_runner_status(struct engine *engine, const struct runner *runner,
                                          const struct account *account)
{
    return stats_snapshot_runner(&engine->snapshot, runner, account);
}

uint64_t engine_steps(const struct engine *engine)
{
    return engine->shared.n_steps;
}

bool engine_is_alive(const struct engine *engine, uint64_t *heartbeat)
{
    uint64_t earlier = *heartbeat;
    *heartbeat = engine->heartbeat;
    return *heartbeat != earlier ||
           (engine->is_idle && poll(&(struct pollfd){engine->tasks.fd, POLLIN, 0}, 1, 0) == 0);
}
