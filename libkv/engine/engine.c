#include "engine/engine.h"

#include <assert.h>
#include <errno.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "engine/job.h"
#include "sched/share.h"

struct command {
    struct list link;
    enum { ADD_RUNNER, DROP_RUNNER, SUBMIT, CANCEL, PAUSE, STOP } kind;
    struct job_spec spec; /* Each kind reads the fields that it needs. */
    enum finish finish;
};

struct engine {
    pthread_t thread;
    struct mailbox commands;
    struct mailbox *events;

    /* The engine thread's own. */
    struct cache_budget budget;
    struct scheduler *schedulers[ENGINE_RUNNERS_MAX];
    struct list jobs, unposted;
    int64_t job_ns; /* how long a job has lately taken, from admission */
    bool stopping;
    struct error failure; /* Once a back end is lost, every job gets this. */

    pthread_mutex_t lock; /* The engine thread writes what follows only under it. */
    struct runner *runners[ENGINE_RUNNERS_MAX];
    struct runner_status statuses[ENGINE_RUNNERS_MAX];
    int n_runners;
};

static struct job *job_of(struct sequence *seq)
{
    return CONTAINER_OF(seq, struct job, seq);
}

static struct job *find_job(const struct engine *engine, uint64_t id)
{
    list_for_each (struct job, job, &engine->jobs, link)
        if (job->spec.id == id)
            return job;
    return NULL;
}

static void add_runner(struct engine *engine, struct runner *runner)
{
    assert(engine->n_runners < ENGINE_RUNNERS_MAX);
    pthread_mutex_lock(&engine->lock);
    int i = engine->n_runners++;
    engine->runners[i] = runner;
    engine->schedulers[i] = &runner->scheduler;
    engine->statuses[i] = (struct runner_status){.pages = cache_count(runner->cache)};
    pthread_mutex_unlock(&engine->lock);
}

static void drop_runner(struct engine *engine, struct runner *runner)
{
    pthread_mutex_lock(&engine->lock);
    int i = 0, last = --engine->n_runners;
    while (engine->runners[i] != runner)
        i++;
    engine->runners[i] = engine->runners[last];
    engine->schedulers[i] = engine->schedulers[last];
    engine->statuses[i] = engine->statuses[last];
    pthread_mutex_unlock(&engine->lock);
    engine->budget.free_bytes += cache_committed_bytes(runner->cache);
    runner_close(runner);
}

static void obey(struct engine *engine, const struct command *command)
{
    const struct job_spec *spec = &command->spec;
    struct job *job =
        command->kind == CANCEL || command->kind == PAUSE ? find_job(engine, spec->id) : NULL;
    switch (command->kind) {
    case ADD_RUNNER:
        add_runner(engine, spec->runner);
        break;
    case DROP_RUNNER:
        drop_runner(engine, spec->runner);
        break;
    case SUBMIT:
        job = job_new(spec);
        list_insert_before(&engine->jobs, &job->link);
        if (*engine->failure.message)
            job_fail(job, engine->failure.message, &engine->unposted);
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
    case STOP:
        engine->stopping = true;
        break;
    }
}

/* The status goes first, so that whoever has seen an event sees a status at least as new. */
static void publish(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    for (int i = 0; i < engine->n_runners; i++) {
        const struct scheduler *s = engine->schedulers[i];
        engine->statuses[i] =
            (struct runner_status){s->n_running, s->n_waiting, s->n_preemptions,
                                   cache_count(s->cache), engine->runners[i]->busy_ns};
    }
    pthread_mutex_unlock(&engine->lock);
    mailbox_post_all(engine->events, &engine->unposted);
}

static void note_plan(struct engine *engine, const struct scheduler *s)
{
    int64_t now = clock_ns();
    list_for_each (struct sequence, seq, &s->running, link)
        job_of(seq)->admitted_ns = job_of(seq)->admitted_ns ?: now;
    int position = 0;
    list_for_each (struct sequence, seq, &s->waiting, link) {
        position++;
        job_note_queued(job_of(seq), position, engine->job_ns * position / MAX(s->n_running, 1),
                        now, &engine->unposted);
    }
}

static void deliver(struct engine *engine, const struct runner *runner)
{
    const struct scheduler *s = &runner->scheduler;
    const struct choice *choice = runner->choices;
    for (int i = 0; i < s->batch.n_seqs; i++) {
        struct job *job = job_of(s->planned[i]);
        int64_t admitted_ns = job->admitted_ns;
        if (sequence_gap(&job->seq) > 0)
            job_note_progress(job, &engine->unposted);
        else if (job_accept(job, *choice++, &engine->unposted))
            engine->job_ns +=
                (clock_ns() - admitted_ns - engine->job_ns) / (engine->job_ns ? 8 : 1);
    }
}

/* Returns whether the runner had anything to do. */
static bool step(struct engine *engine, struct runner *runner)
{
    struct scheduler *s = &runner->scheduler;
    if (!scheduler_first(s) || *engine->failure.message)
        return false;
    share_memory(s, engine->schedulers, engine->n_runners);
    scheduler_plan(s, pace_budget(&runner->pace, engine->schedulers, engine->n_runners));
    note_plan(engine, s);
    publish(engine);

    if (runner_step(runner, &engine->failure) >= 0) {
        deliver(engine, runner);
        return true;
    }
    list_for_each (struct job, job, &engine->jobs, link)
        job_fail(job, engine->failure.message, &engine->unposted);
    job_add_event(&engine->unposted, EVENT_BROKEN, 0)->failure = xstrdup(engine->failure.message);
    return false;
}

static void *engine_main(void *argument)
{
    struct engine *engine = argument;
    pthread_setname_np(pthread_self(), "engine");
    for (bool busy = false; !engine->stopping;) {
        struct list commands;
        list_init(&commands);
        if (!busy)
            publish(engine);
        mailbox_take(&engine->commands, !busy, &commands);
        list_for_each (struct command, command, &commands, link) {
            obey(engine, command);
            free(command);
        }
        busy = false;
        for (int i = 0; i < engine->n_runners && !engine->stopping; i++)
            busy |= step(engine, engine->runners[i]);
    }
    return NULL;
}

static void send_command(struct engine *engine, struct command command)
{
    struct command *copy = xmemdup(&command, sizeof command);
    mailbox_post(&engine->commands, &copy->link);
}

int engine_start(uint64_t kv_bytes, struct mailbox *events, struct engine **out,
                 struct error *error)
{
    struct engine *engine = xcalloc(1, sizeof *engine);
    engine->events = events;
    engine->budget.free_bytes = kv_bytes;
    list_init(&engine->jobs);
    list_init(&engine->unposted);
    pthread_mutex_init(&engine->lock, NULL);

    int r = mailbox_init(&engine->commands, error);
    if (r >= 0 && (errno = pthread_create(&engine->thread, NULL, engine_main, engine)))
        r = error_errno(error, "cannot start the engine's thread");
    if (r < 0) {
        mailbox_destroy(&engine->commands);
        free(engine);
        return r;
    }
    *out = engine;
    return 0;
}

void engine_stop(struct engine *engine)
{
    if (!engine)
        return;
    send_command(engine, (struct command){.kind = STOP});
    pthread_join(engine->thread, NULL);

    list_for_each (struct job, job, &engine->jobs, link)
        job_finish(job, FINISH_CANCELLED, &engine->unposted);
    list_for_each (struct engine_event, event, &engine->unposted, link)
        engine_event_free(event);
    for (int i = 0; i < engine->n_runners; i++)
        runner_close(engine->runners[i]);
    mailbox_destroy(&engine->commands);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

struct cache_budget *engine_budget(struct engine *engine)
{
    return &engine->budget;
}

void engine_add_runner(struct engine *engine, struct runner *runner)
{
    send_command(engine, (struct command){.kind = ADD_RUNNER, .spec.runner = runner});
}

void engine_drop_runner(struct engine *engine, struct runner *runner)
{
    send_command(engine, (struct command){.kind = DROP_RUNNER, .spec.runner = runner});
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

struct runner_status engine_status(struct engine *engine, const struct runner *runner)
{
    /* Until the engine thread has heard of the runner, nothing has happened to it. */
    struct runner_status status = {.pages = {runner->info.n_pages, .free = runner->info.n_pages}};
    pthread_mutex_lock(&engine->lock);
    for (int i = 0; i < engine->n_runners; i++)
        if (engine->runners[i] == runner)
            status = engine->statuses[i];
    pthread_mutex_unlock(&engine->lock);
    return status;
}

void engine_event_free(struct engine_event *event)
{
    if (event->kind == EVENT_OUTPUT) {
        buf_free(&event->output.text.answer);
        buf_free(&event->output.text.reasoning);
    } else if (event->kind == EVENT_FAILED || event->kind == EVENT_BROKEN) {
        free(event->failure);
    }
    free(event);
}
