#include "libkv/engine/engine.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "libkv/engine/board.h"
#include "libkv/engine/cache_command.h"
#include "libkv/engine/job.h"
#include "libkv/sched/share.h"

/* A stalled scheduler is looked at this often, in case the disk never answers. */
enum { STALL_POLL_MS = 250 };

enum { JOB_BUCKETS = 1024 };

/* Those that were dropped may linger. */
enum { RUNNER_SLOTS = 4 * ENGINE_RUNNERS_MAX };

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
    struct mailbox tasks; /* commands, and moves that have run */
    struct mailbox *events;
    uint64_t n_cache_commands_sent; /* the owner's own */

    /* The engine thread's own. */
    struct runner_commons commons;
    struct runner *runners[RUNNER_SLOTS];
    struct scheduler *schedulers[RUNNER_SLOTS]; /* of the runners that are awake */
    int n_runners, n_schedulers;
    struct list jobs[JOB_BUCKETS]; /* by id */
    struct list unposted;
    uint64_t n_cache_commands;
    struct engine_status totals; /* Its counts of pages and preemptions are of closed runners. */
    int64_t job_ns;              /* how long a job has lately taken, from admission */
    bool has_newcomers, stopping;
    struct error failure; /* Once a back end is lost, every job gets this. */

    struct board board;
    atomic_uint_least64_t pulse; /* goes up with each step, move and rest */
    atomic_bool is_resting;      /* It has nothing to do. */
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
        if (!engine->runners[i]->sleeps)
            engine->schedulers[engine->n_schedulers++] = &engine->runners[i]->scheduler;
}

static void close_runner(struct engine *engine, int i)
{
    struct runner *runner = engine->runners[i];
    engine->runners[i] = engine->runners[--engine->n_runners];
    engine->totals.n_evictions += cache_evictions(runner->cache);
    engine->totals.n_preemptions += runner->scheduler.n_preemptions;
    pins_remove_from(&engine->commons.pins, runner->cache);
    engine->commons.budget.free_bytes += cache_committed_bytes(runner->cache);
    runner_close(runner);
}

static void start_stopping(struct engine *engine)
{
    engine->stopping = true;
    for (int i = 0; i < JOB_BUCKETS; i++)
        list_for_each (struct job, job, &engine->jobs[i], link)
            job_finish(job, FINISH_CANCELLED, &engine->unposted);
    for (int i = 0; i < engine->n_runners && !*engine->failure.message; i++)
        cache_save_held(engine->runners[i]->cache);
}

static void obey(struct task *task)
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
        engine->has_newcomers = true;
        list_insert_before(&engine->jobs[spec->id % JOB_BUCKETS], &job->link);
        if (*engine->failure.message)
            job_fail(job, -EIO, &engine->failure, &engine->unposted);
        break;
    case CANCEL:
        if (job)
            job_finish(job, command->finish, &engine->unposted);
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
                            &(struct cache_command_place){&engine->commons, engine->runners,
                                                          engine->n_runners, &engine->unposted});
        break;
    case STOP:
        start_stopping(engine);
        break;
    }
}

/* The status goes first, so that whoever has seen an event sees a status at least as new. */
static void publish(struct engine *engine)
{
    engine->totals.pinned_bytes = engine->commons.budget.pinned_bytes;
    board_post(&engine->board, engine->runners, engine->n_runners, &engine->totals,
               engine->n_cache_commands);
    mailbox_post_all(engine->events, &engine->unposted);
}

static void note_admissions(const struct scheduler *s)
{
    int64_t now = clock_ns();
    list_for_each (struct sequence, seq, &s->running, link)
        job_of(seq)->admitted_ns = job_of(seq)->admitted_ns ?: now;
}

static void tell_places(struct engine *engine, const struct scheduler *s, int64_t now)
{
    list_for_each (struct lane, lane, &s->busy, link) {
        int index = 0;
        list_for_each (struct sequence, seq, &lane->waiting, link) {
            int position = 1 + scheduler_count_ahead(s, lane, index++);
            job_note_queued(job_of(seq), position, engine->job_ns * position / MAX(s->n_running, 1),
                            now, &engine->unposted);
        }
    }
}

static void deliver(struct engine *engine, const struct runner *runner)
{
    const struct scheduler *s = &runner->scheduler;
    const struct sampled_token *sampled = runner->sampled;
    for (int i = 0; i < s->batch.n_seqs; i++) {
        struct job *job = job_of(s->planned[i]);
        int64_t admitted_ns = job->admitted_ns;
        int n_outputs = job->seq.n_outputs;
        if (job_advance(job, sampled, &engine->unposted))
            engine->job_ns +=
                (clock_ns() - admitted_ns - engine->job_ns) / (engine->job_ns ? 8 : 1);
        sampled += n_outputs;
    }
}

/* Returns whether the runner had anything to do. */
static bool step(struct engine *engine, struct runner *runner)
{
    struct scheduler *s = &runner->scheduler;
    runner_watch_restore(runner);
    if (runner->sleeps && engine->has_newcomers)
        tell_places(engine, s, clock_ns());
    if (runner->sleeps || !scheduler_first(s) || *engine->failure.message)
        return false;
    share_memory(s, engine->schedulers, engine->n_schedulers);
    runner_plan(runner, pace_budget(&runner->pace, engine->schedulers, engine->n_schedulers));
    struct sequence *misfit = scheduler_misfit(s);
    if (misfit)
        job_refuse(job_of(misfit), &engine->unposted);
    note_admissions(s);
    int64_t now = clock_ns();
    if (engine->has_newcomers || now - runner->told_ns > NS_PER_S / 4)
        tell_places(engine, s, runner->told_ns = now);
    if (s->batch.n_tokens == 0)
        return misfit;
    publish(engine);

    int64_t start = clock_ns();
    if (runner_step(runner, &engine->failure) >= 0) {
        engine->totals.busy_ns += clock_ns() - start;
        engine->commons.n_steps++;
        engine->pulse++;
        histogram_add(&engine->totals.batch_tokens, s->batch.n_tokens);
        histogram_add(&engine->totals.batch_seqs, s->batch.n_seqs);
        deliver(engine, runner);
        return true;
    }
    for (int i = 0; i < JOB_BUCKETS; i++)
        list_for_each (struct job, job, &engine->jobs[i], link)
            job_fail(job, -EIO, &engine->failure, &engine->unposted);
    engine_event_add_failure(&engine->unposted, EVENT_BROKEN, 0, -EIO, &engine->failure);
    return false;
}

static bool has_sequences(const struct engine *engine)
{
    for (int i = 0; i < engine->n_schedulers; i++)
        if (scheduler_first(engine->schedulers[i]))
            return true;
    return false;
}

static void wait_for_tasks(struct engine *engine)
{
    bool rests = !has_sequences(engine);
    publish(engine);
    engine->is_resting = rests;
    poll(&(struct pollfd){engine->tasks.fd, POLLIN, 0}, 1, rests ? -1 : STALL_POLL_MS);
    engine->pulse += rests;
    engine->is_resting = false;
}

/* Sessions that went with the old folder hold nothing. The others hold again at their next turn. */
static void note_lost_folder(struct engine *engine)
{
    int64_t lost_ms = tiers_take_loss(mover_tiers(engine->commons.mover));
    for (int i = 0; lost_ms && i < engine->n_runners; i++) {
        cache_disown(engine->runners[i]->cache, NULL, lost_ms);
        cache_save_held(engine->runners[i]->cache);
    }
}

static void finish_tasks(struct engine *engine)
{
    struct list tasks;
    list_init(&tasks);
    mailbox_take(&engine->tasks, false, &tasks);
    list_for_each (struct task, task, &tasks, link) {
        engine->pulse += task->finish != obey;
        task->finish(task);
    }
    note_lost_folder(engine);
    for (int i = engine->n_runners; i-- > 0;) {
        struct runner *runner = engine->runners[i];
        if (runner->port.n_moves > 0)
            continue;
        if (runner->sleeps && runner->backend) {
            runner_finish_sleep(runner);
            engine_event_add(&engine->unposted, EVENT_CLOSED, 0);
        }
        if (runner->dropped) {
            close_runner(engine, i);
            engine_event_add(&engine->unposted, EVENT_CLOSED, 0);
        }
    }
    list_schedulers(engine);
}

static void *engine_main(void *argument)
{
    struct engine *engine = argument;
    const struct mover *mover = engine->commons.mover;
    pthread_setname_np(pthread_self(), "engine");
    for (bool busy = false; !engine->stopping || !mover_is_idle(mover);) {
        if (!busy)
            wait_for_tasks(engine);
        finish_tasks(engine);
        busy = false;
        for (int i = 0; i < engine->n_runners && mover_is_ready(mover); i++)
            busy |= step(engine, engine->runners[i]);
        engine->has_newcomers = false;
    }
    publish(engine);
    return NULL;
}

static void send_command(struct engine *engine, struct command command)
{
    command.task.finish = obey;
    command.engine = engine;
    struct command *copy = xmemdup(&command, sizeof command);
    mailbox_post(&engine->tasks, &copy->task.link);
}

static void engine_free(struct engine *engine)
{
    mover_stop(engine->commons.mover);
    while (engine->n_runners > 0)
        close_runner(engine, 0);
    mailbox_destroy(&engine->tasks);
    board_destroy(&engine->board);
    free(engine);
}

int engine_start(const struct engine_config *config, struct mailbox *events, struct engine **out,
                 struct error *error)
{
    struct engine *engine = xcalloc(1, sizeof *engine);
    engine->events = events;
    engine->commons.budget = (struct cache_budget){config->kv_bytes, config->kv_bytes, 0};
    engine->commons.memo_folder = config->memo_folder;
    list_init(&engine->commons.pins);
    for (int i = 0; i < JOB_BUCKETS; i++)
        list_init(&engine->jobs[i]);
    list_init(&engine->unposted);
    board_init(&engine->board);

    int r = mailbox_init(&engine->tasks, error);
    if (r >= 0)
        r = mover_start(&config->tiers, &engine->tasks, &engine->commons.mover, error);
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

struct runner_commons *engine_commons(struct engine *engine)
{
    return &engine->commons;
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

bool engine_is_current(struct engine *engine)
{
    uint64_t n_cache_commands;
    board_totals(&engine->board, &n_cache_commands);
    return n_cache_commands == engine->n_cache_commands_sent;
}

struct engine_status engine_status(struct engine *engine, const struct account *account)
{
    struct engine_status status = board_totals(&engine->board, &(uint64_t){0});
    if (account)
        status.pinned_bytes = account->pinned_bytes;
    for (enum tier tier = TIER_RAM; tier < N_TIERS; tier++)
        status.tiers[tier] = tiers_usage(mover_tiers(engine->commons.mover), account, tier);
    return status;
}

struct runner_status engine_runner_status(struct engine *engine, const struct runner *runner,
                                          const struct account *account)
{
    return board_find(&engine->board, runner, account);
}

uint64_t engine_steps(const struct engine *engine)
{
    return engine->commons.n_steps;
}

bool engine_is_alive(const struct engine *engine, uint64_t *pulse)
{
    uint64_t earlier = *pulse;
    *pulse = engine->pulse;
    return *pulse != earlier ||
           (engine->is_resting && poll(&(struct pollfd){engine->tasks.fd, POLLIN, 0}, 1, 0) == 0);
}
