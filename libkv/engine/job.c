#include "engine/job.h"

#include "base/alloc.h"
#include "base/clock.h"

/* A priority is a head start, so whoever has waited that much longer still goes first. */
static const int64_t handicap_s[] = {
    [PRIORITY_INTERACTIVE] = 0, [PRIORITY_NORMAL] = 30, [PRIORITY_BATCH] = 300};

struct engine_event *job_add_event(struct list *events, enum event_kind kind, uint64_t id)
{
    struct engine_event *event = xcalloc(1, sizeof *event);
    event->kind = kind;
    event->id = id;
    list_insert_before(events, &event->link);
    return event;
}

struct job *job_new(const struct job_spec *spec)
{
    struct runner *runner = spec->runner;
    struct job *job = xcalloc(1, sizeof *job);
    job->spec = *spec;
    job->spec.prompt = (struct tokens){0};
    job->seq = (struct sequence){
        .rank = spec->arrival_ns + handicap_s[spec->priority] * NS_PER_S,
        .root = runner->root,
        .shared = spec->use_cache,
        .sampling = spec->sampling,
        .tokens = spec->prompt,
    };
    /* A root of its own hides others' pages from it, and still lets it resume after preemption. */
    if (!spec->use_cache)
        job->seq.root =
            key_extend(runner->scheduler.hash, &runner->root, &spec->id, sizeof spec->id);

    int n_prompt = (int)spec->prompt.n, room = runner->info.context - n_prompt;
    job->max_size = n_prompt + (spec->max_tokens ? MIN(spec->max_tokens, room) : room);
    sequence_init(&job->seq, job->max_size);
    if (!spec->paused)
        scheduler_add(&runner->scheduler, &job->seq);
    return job;
}

static void job_free(struct job *job)
{
    scheduler_remove(&job->spec.runner->scheduler, &job->seq, true);
    sequence_destroy(&job->seq);
    reply_free(job->spec.reply);
    list_remove(&job->link);
    free(job);
}

void job_note_queued(struct job *job, int position, int64_t wait_ns, int64_t now_ns,
                     struct list *events)
{
    if (job->admitted_ns || position == job->told_position ||
        (job->told_position && now_ns - job->told_ns < NS_PER_S))
        return;
    job->told_position = position;
    job->told_ns = now_ns;
    struct engine_event *event = job_add_event(events, EVENT_QUEUED, job->spec.id);
    event->queued.position = position;
    event->queued.wait_ns = wait_ns;
}

void job_note_progress(const struct job *job, struct list *events)
{
    if ((int)job->seq.tokens.n > job->seq.n_prompt)
        return; /* Recomputing after a preemption is no news. */
    struct engine_event *event = job_add_event(events, EVENT_PROGRESS, job->spec.id);
    event->progress.n_computed = job->seq.n_computed;
    event->progress.n_prompt = job->seq.n_prompt;
}

/* `output` takes the text that was held back. */
static void conclude(struct job *job, enum finish finish, struct engine_event *output,
                     struct list *events)
{
    reply_finish(job->spec.reply, &output->output.text);
    struct engine_event *event = job_add_event(events, EVENT_DONE, job->spec.id);
    event->done.finish = finish;
    event->done.n_cached = MAX(job->seq.n_cached, 0);
    event->done.admitted_ns = job->admitted_ns;
    job_free(job);
}

bool job_accept(struct job *job, struct choice choice, struct list *events)
{
    if (choice.token == CHOICE_NOT_FINITE) {
        job_fail(job, "the model gave logits that are not finite; its weights may be damaged",
                 events);
        return true;
    }
    tokens_add(&job->seq.tokens, choice.token);
    struct engine_event *event = job_add_event(events, EVENT_OUTPUT, job->spec.id);
    event->output.choice = choice;
    event->output.has_choice = true;

    bool stop = model_is_end_token(job->spec.runner->model, choice.token)
                    ? !job->spec.ignore_eos
                    : reply_add(job->spec.reply, choice.token, &event->output.text);
    if (!stop && (int)job->seq.tokens.n < job->max_size)
        return false;
    conclude(job, stop ? FINISH_STOP : FINISH_LENGTH, event, events);
    return true;
}

void job_finish(struct job *job, enum finish finish, struct list *events)
{
    conclude(job, finish, job_add_event(events, EVENT_OUTPUT, job->spec.id), events);
}

void job_fail(struct job *job, const char *message, struct list *events)
{
    job_add_event(events, EVENT_FAILED, job->spec.id)->failure = xstrdup(message);
    job_free(job);
}
