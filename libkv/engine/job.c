#include "libkv/engine/job.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "libkv/chat/bans.h"
#include "libkv/chat/reply.h"
#include "libkv/sched/draft.h"
#include "libkv/sched/snapshot.h"

/*
 * A sequence's rank is its arrival time plus this delay. So a low-priority request that has waited
 * long enough outranks new high-priority requests, and never starves.
 */
static const int64_t priority_delay_s[] = {
    [PRIORITY_INTERACTIVE] = 0, [PRIORITY_NORMAL] = 30, [PRIORITY_BATCH] = 300};

static const int eviction_priorities[] = {[PRIORITY_INTERACTIVE] = EVICTION_PRIORITY_INTERACTIVE,
                                          [PRIORITY_NORMAL] = EVICTION_PRIORITY_NORMAL,
                                          [PRIORITY_BATCH] = EVICTION_PRIORITY_BATCH};

static struct page_use use_now(const struct job_spec *spec)
{
    return (struct page_use){spec->owner, spec->is_cache_key,
                             spec->in_memory ? 0 : clock_unix_ms()};
}

/* The sequence's mask is the reply's mask, less the tokens that the model's files ban here. */
static const uint32_t *mask_address(const struct job *job)
{
    return job->bans ? ban_mask_bits(job->bans) : reply_mask(job->spec.reply);
}

void job_make_mask(struct job *job)
{
    if (!job->mask_is_stale)
        return;
    struct sequence *seq = &job->seq;
    struct reply *reply = job->spec.reply;
    job->mask_is_stale = false;
    reply_make_mask(reply);
    seq->mask_changed =
        job->bans ? ban_mask_update(job->bans, &seq->tokens, seq->n_prompt, reply_mask(reply))
                  : reply_mask_status(reply) == MASK_CHANGED;
}

struct job *job_new(const struct job_spec *spec)
{
    struct runner *runner = spec->runner;
    struct job *job = xcalloc(1, sizeof *job);
    job->spec = *spec;
    job->spec.prompt = (struct tokens){0};
    job->seq = (struct sequence){
        .rank = spec->arrival_ns + priority_delay_s[spec->priority] * NS_PER_S,
        .account = spec->account,
        .chain = {runner->root, spec->account->id, spec->n_public},
        .use = use_now(spec),
        .use_cache = spec->use_cache,
        .eviction_priority = eviction_priorities[spec->priority],
        .keeps_partial_page = spec->owner != 0,
        .is_scoring = spec->score,
        .sampling = spec->sampling,
        .n_system_tokens = spec->n_system_tokens,
        .n_stable_tokens = spec->n_stable_tokens,
        .tokens = spec->prompt,
    };
    /* With a private root key, the job shares no pages, yet finds its own after a preemption. */
    if (!spec->use_cache)
        job->seq.chain.root =
            key_extend(runner->scheduler.hash, &runner->root, &spec->id, sizeof spec->id);

    int n_prompt = (int)spec->prompt.n, room = runner->info.context - n_prompt;
    job->max_size = n_prompt + (spec->max_tokens ? MIN(spec->max_tokens, room) : room);
    sequence_init(&job->seq, job->max_size);
    if (spec->reply) {
        const struct model *model = runner->model;
        job->bans = ban_mask_new(&model->defaults.bans, &model->chat.end_tokens,
                                 chat_model_vocab_size(&model->chat));
        job->seq.mask = mask_address(job);
        job->mask_is_stale = true;
        job_make_mask(job);
        job->seq.mask_changed = false;
    }
    if (!spec->paused)
        scheduler_add(&runner->scheduler, &job->seq);
    return job;
}

static void job_free(struct job *job)
{
    scheduler_remove(&job->spec.runner->scheduler, &job->seq, true);
    sequence_destroy(&job->seq);
    reply_free(job->spec.reply);
    ban_mask_free(job->bans);
    list_remove(&job->link);
    free(job);
}

void job_note_queued(struct job *job, int position, int64_t wait_ns, int64_t now_ns,
                     struct list *events)
{
    if (job->admitted_ns || position == job->notified_position ||
        (job->notified_position && now_ns - job->notified_ns < NS_PER_S))
        return;
    job->notified_position = position;
    job->notified_ns = now_ns;
    struct engine_event *event = engine_event_add(events, EVENT_QUEUED, job->spec.id);
    event->queued.position = position;
    event->queued.wait_ns = wait_ns;
}

static void note_progress(const struct job *job, struct list *events)
{
    if ((int)job->seq.tokens.n > job->seq.n_prompt)
        return; /* Recomputing after a preemption is not reported as progress. */
    struct engine_event *event = engine_event_add(events, EVENT_PROGRESS, job->spec.id);
    event->progress.n_computed = job->seq.n_computed;
    event->progress.n_prompt = job->seq.n_prompt;
}

/* Holds the pages that the pool has for `keys`, and returns how many. */
static size_t hold_keys(const struct job *job, const struct keys *keys,
                        void (*hold)(struct cache *cache, int32_t id))
{
    struct cache *cache = job->spec.runner->cache;
    size_t n = 0;
    for (size_t i = 0; i < keys->n; i++) {
        int32_t page = cache_find(cache, &keys->items[i]);
        if (page != CACHE_MISS) {
            cache_note_use(cache, page, &job->seq.use);
            hold(cache, page);
            n++;
        }
    }
    return n;
}

static void hold_and_save(struct cache *cache, int32_t id)
{
    cache_hold(cache, id, true);
}

/*
 * Reports the keys of an owner's pages and, if the reply is complete, holds or pins the pages. The
 * keys include every snapshot that the job took, so that erasing the turn finds them all. Only the
 * snapshots that the next request would resume from are pinned or, for a job without a reply,
 * saved at once.
 */
static void hold_pages(struct job *job, struct job_result *result)
{
    struct runner *runner = job->spec.runner;
    struct sequence *seq = &job->seq;
    CLEANUP(keys_free) struct keys keys = {0};
    CLEANUP(keys_free) struct keys snapshots = {0};
    sequence_finalize_keys(seq, runner->cache, runner->scheduler.hash, &keys);
    result->keys = keys_copy(&keys);
    result->n_chain_keys = keys.n;
    snapshot_add_keys(seq, MARKS_WANTED | MARK_TAKEN, &result->keys);
    if (!finish_is_complete(result->finish) || job->spec.in_memory)
        return;
    snapshot_add_keys(seq, MARKS_WANTED, &snapshots);
    if (hold_keys(job, &snapshots, cache_hold_unsaved) > 0)
        runner->unsaved_ns = clock_ns();
    if (job->spec.reply)
        hold_keys(job, &keys, hold_and_save);
    snapshot_add_keys(seq, MARK_TURN, &keys);
    if (!job->spec.reply)
        result->pinned_bytes = hold_keys(job, &keys, hold_and_save) * runner->info.page_bytes;
    if (job->spec.pin)
        result->refused_pin = pins_set(&runner->shared->pins, job->spec.account, job->spec.owner,
                                       runner->cache, &keys, runner->info.pin_bytes);
}

/* Ends and frees the job. The event `output` receives any text that was held back. */
static void complete_job(struct job *job, enum finish finish, struct engine_event *output,
                         struct list *events)
{
    struct history *history = &job->spec.runner->history;
    if (job->spec.reply)
        reply_finish(job->spec.reply, &output->output.text);
    if (finish == FINISH_STOP && job->spec.reply && reply_has_calls(job->spec.reply))
        finish = FINISH_TOOL_CALLS;
    struct job_result *result = &engine_event_add(events, EVENT_DONE, job->spec.id)->done;
    result->finish = finish;
    result->admitted_ns = job->admitted_ns;
    memcpy(result->n_reused, job->seq.n_reused, sizeof result->n_reused);
    result->n_drafted = job->seq.n_drafted;
    result->n_accepted = job->seq.n_accepted;
    if (job->spec.explain && job->seq.n_computed_max >= job->seq.n_prompt) {
        struct explanation explanation = history_explain(history, &job->seq);
        explanation.n_steps = (int)job->n_steps;
        result->explanation = xmemdup(&explanation, sizeof explanation);
    }
    history_add(history, &job->seq, job->spec.owner);
    job->seq.use = use_now(&job->spec);
    if (job->spec.owner && job->spec.use_cache)
        hold_pages(job, result);
    job_free(job);
}

/* Returns true if the mask has failed, which ends the job. */
static bool end_if_mask_failed(struct job *job, struct list *events)
{
    const char *failure = mask_state_failure(reply_mask_status(job->spec.reply));
    struct error error;
    if (failure)
        job_fail(job, error_set(&error, EINVAL, "%s", failure), &error, events);
    return failure;
}

/*
 * After a token. A costly mask waits for the next forward pass, unless draft_accept has to know at
 * once whether the mask changes. Returns true if the job ended.
 */
static bool update_mask(struct job *job, struct list *events)
{
    bool is_costly = job->bans || reply_mask_status(job->spec.reply) == MASK_PENDING;
    job->seq.mask = mask_address(job);
    job->mask_is_stale = true;
    if (!is_costly || draft_matches(&job->seq))
        job_make_mask(job);
    return end_if_mask_failed(job, events);
}

/* Appends a sampled token to the sequence and the reply. Returns true if the job ended. */
static bool accept_token(struct job *job, struct engine_event *output, struct list *events)
{
    int32_t token = output->output.sampled.token;
    if ((int)job->seq.tokens.n == job->seq.n_prompt)
        job->n_steps = job->spec.runner->shared->n_steps - job->spec.arrival_step;
    tokens_add(&job->seq.tokens, token);
    bool stop = chat_model_is_end_token(&job->spec.runner->model->chat, token)
                    ? !job->spec.ignore_eos
                    : job->spec.reply && reply_add(job->spec.reply, token, &output->output.text);
    if (!stop && (int)job->seq.tokens.n < job->max_size)
        return job->spec.reply && update_mask(job, events);
    complete_job(job, stop ? FINISH_STOP : FINISH_LENGTH, output, events);
    return true;
}

bool job_advance(struct job *job, const struct sampled_token *sampled, struct list *events)
{
    if (job->spec.reply && end_if_mask_failed(job, events))
        return true; /* The mask failed during the step, so the sampled token is void. */
    for (int i = 0; i < job->seq.n_outputs; i++) {
        if (sampled[i].token == TOKEN_NOT_FINITE) {
            job_fail(job, -EIO,
                     &(struct error){"the model gave logits that are not finite; its weights may "
                                     "be damaged"},
                     events);
            return true;
        }
        struct engine_event *event = engine_event_add(events, EVENT_OUTPUT, job->spec.id);
        event->output.sampled = sampled[i];
        event->output.has_token = true;
        if (job->spec.score)
            continue;
        if (accept_token(job, event, events))
            return true;
        if (!draft_accept(&job->spec.runner->scheduler, &job->seq))
            return false;
    }
    bool ended = sequence_n_uncomputed(&job->seq) == 0;
    if (ended)
        job_finish(job, FINISH_STOP, events);
    else
        note_progress(job, events);
    return ended;
}

void job_finish(struct job *job, enum finish finish, struct list *events)
{
    complete_job(job, finish, engine_event_add(events, EVENT_OUTPUT, job->spec.id), events);
}

void job_fail(struct job *job, int result, const struct error *error, struct list *events)
{
    engine_event_add_failure(events, EVENT_FAILED, job->spec.id, result, error);
    job_free(job);
}

void job_end_unschedulable(struct job *job, struct list *events)
{
    const struct runner *runner = job->spec.runner;
    if ((int)job->seq.tokens.n > job->seq.n_prompt) {
        job_finish(job, FINISH_LENGTH, events);
        return;
    }
    const struct runner_info *info = &runner->info;
    int max_tokens = runner->scheduler.config.max_tokens;
    int most = groups_have_full_attention(&info->layout) ? INT32_MAX : info->context;
    struct error error;
    error_format(&error,
                 "the prompt has %d tokens, and pins leave room for %d of the pool's %d; see "
                 "`kvctl cache list`, or raise kvserved's --kv-memory",
                 job->seq.n_prompt,
                 groups_context(&info->layout, cache_capacity(runner->cache), most, max_tokens),
                 groups_context(&info->layout, info->n_pages, most, max_tokens));
    job_fail(job, -E2BIG, &error, events);
}
