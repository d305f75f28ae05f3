/*
 * Builds each step's batch, after admission.c has decided which sequences run. The budget goes, in
 * this order, to:
 *
 * 1. One token for every decoding sequence, whatever the budget, so that streams never stall.
 * 2. Chunked prefill, tenant by tenant from the lowest virtual time. What one tenant does not use
 *    passes to the next.
 * 3. Draft tokens, but only in a step without prefill (draft.c).
 */
#include "libkv/sched/scheduler.h"

#include <assert.h>
#include <math.h>

#include "common/base/alloc.h"
#include "libkv/sched/admission.h"
#include "libkv/sched/draft.h"
#include "libkv/sched/follow.h"
#include "libkv/sched/group_tables.h"

/* Prefill gets at least this many tokens in a step, so that it always makes progress. */
enum { PREFILL_TOKENS_MIN = 4 };

/* For schedule_express: the longest prefill, and the fewest running sequences, that qualify. */
enum { EXPRESS_TOKENS_MAX = 64, EXPRESS_RUNNING_MIN = 16 };

void scheduler_init(struct scheduler *s, const struct scheduler_config *config, struct cache *cache)
{
    assert(config->max_tokens >= config->max_seqs);
    *s = (struct scheduler){
        .config = *config,
        .cache = cache,
        .hash = hash_new(HASH_SHA256),
        .batch.tokens = xcalloc(config->max_tokens, sizeof *s->batch.tokens),
        .batch.seqs = xcalloc(config->max_seqs, sizeof *s->batch.seqs),
        .batch.outputs = xcalloc(config->max_seqs, sizeof *s->batch.outputs),
        .scheduled = xcalloc(config->max_seqs, sizeof *s->scheduled),
    };
    if (!groups_need_snapshots(&config->layout))
        s->config.layout.n_groups = 1;
    list_init(&s->running);
    fair_queue_init(&s->queues);
}

void scheduler_destroy(struct scheduler *s)
{
    if (!s->hash)
        return;
    fair_queue_destroy(&s->queues);
    hash_free(s->hash);
    free(s->batch.tokens);
    free(s->batch.seqs);
    free(s->batch.outputs);
    free(s->scheduled);
}

struct tenant_queue *scheduler_queue(struct scheduler *s, struct account *account)
{
    return fair_queue_get(&s->queues, cache_tenant_usage(s->cache, account));
}

void scheduler_add(struct scheduler *s, struct sequence *seq)
{
    seq->queue = seq->queue ?: scheduler_queue(s, seq->account);
    seq->tenant = seq->queue->tenant;
    if (!seq->groups && groups_need_snapshots(&s->config.layout))
        group_tables_init(seq, &s->config.layout, s->config.max_tokens, s->config.attention_span);
    if (seq->state == SEQUENCE_PAUSED)
        admission_set_state(s, seq, SEQUENCE_WAITING);
}

/*
 * For tail-optimised eviction (cache/eviction.c): how many leading tokens of a finished sequence
 * must stay cached for its next turn to meet the first-token target. That is its length, plus the
 * expected new prompt, less the tokens that can be computed within the target. Also updates the
 * estimate of the new prompt.
 */
static int n_tokens_to_keep(struct scheduler *s, const struct sequence *seq)
{
    if (sequence_n_cached(seq) > 0 && seq->n_computed_max >= seq->n_prompt)
        s->mean_turn_tokens += (seq->n_prompt - sequence_n_cached(seq) - s->mean_turn_tokens) / 16;
    double n_within_target = s->costs.ttft_target_work / scheduler_token_work(s, seq->n_computed);
    return s->costs.ttft_target_work > 0
               ? (int)fmax(seq->n_computed + s->mean_turn_tokens - n_within_target, 0)
               : INT32_MAX;
}

void scheduler_remove(struct scheduler *s, struct sequence *seq, bool ended)
{
    if (ended)
        sequence_release(seq, s->cache, n_tokens_to_keep(s, seq));
    else
        sequence_suspend(seq, s->cache);
    seq->n_charged = 0; /* Recomputing is free after a preemption, but not after a pause. */
    if (seq->queue)
        admission_set_state(s, seq, SEQUENCE_PAUSED);
}

static int n_unscheduled(const struct sequence *seq)
{
    return sequence_n_uncomputed(seq) - seq->n_scheduled;
}

/* Whether the row for this position needs logits: to sample a token, or to score the next. */
static bool has_output(const struct sequence *seq, int position)
{
    bool is_last = position + 1 >= (int)seq->tokens.n; /* or is a draft token */
    return seq->is_scoring ? position >= seq->n_computed_max && !is_last : is_last;
}

/* Whether the batch, `work` and `max_tokens` have room for the rest of the page at `position`. */
static bool page_fits(const struct scheduler *s, const struct sequence *seq, int position,
                      double work, int max_tokens)
{
    int n = MIN(n_unscheduled(seq), PAGE_TOKENS), n_outputs = seq->is_scoring ? n : 0;
    return n <= MIN(max_tokens, s->config.max_tokens - s->batch.n_tokens) &&
           s->batch.n_outputs + n_outputs <= s->config.max_seqs &&
           n * scheduler_token_work(s, position + n) <= work;
}

/*
 * Schedules as many more of a sequence's tokens as `work` pays for, from `min_tokens` to
 * `max_tokens`. Stops early at a full batch, or at a page that is being filled elsewhere. Returns
 * how many.
 */
static int schedule_tokens(struct scheduler *s, struct sequence *seq, double work, int min_tokens,
                           int max_tokens)
{
    struct batch *batch = &s->batch;
    int n = 0;
    for (; n < max_tokens && n_unscheduled(seq) > 0 && batch->n_tokens < s->config.max_tokens;
         n++) {
        int position = seq->n_computed + seq->n_scheduled;
        double cost = scheduler_token_work(s, position);
        bool is_output = has_output(seq, position);
        if (seq->groups && group_tables_prefer_end(seq, position) &&
            !page_fits(s, seq, position, work, max_tokens - n))
            break;
        if ((n >= min_tokens && cost > work) || batch->n_outputs + is_output > s->config.max_seqs ||
            !sequence_claim_page(seq, s->cache, s->n_steps))
            break;
        work -= cost;
        s->work += cost;
        seq->n_scheduled++;
        seq->n_outputs += is_output;
        batch->n_tokens++;
        batch->n_outputs += is_output;
    }
    return n;
}

static int by_fewest_remaining(const void *a, const void *b)
{
    const struct sequence *x = *(struct sequence *const *)a, *y = *(struct sequence *const *)b;
    return n_unscheduled(x) - n_unscheduled(y) ?: (x->rank > y->rank) - (x->rank < y->rank);
}

/*
 * Chunked prefill for one tenant. Half of the remaining budget goes to the best ranked prompt, so
 * that a long prompt always finishes. The rest goes shortest remaining first, so that a short
 * prompt does not wait behind a long one. A follower lends its rank to its leader.
 */
static void schedule_prefills(struct scheduler *s, const struct tenant_queue *queue, double work,
                              int min_batch_tokens)
{
    struct sequence **prompts = s->scheduled; /* free for use until fill_batch */
    int n = 0;
    list_for_each (struct sequence, seq, &s->running, link) {
        if (seq->queue != queue || n_unscheduled(seq) == 0)
            continue;
        struct sequence *leader = sequence_is_following(seq) ? follow_leader(s, seq) : NULL;
        prompts[n++] = leader && leader->queue == queue ? leader : seq;
    }
    for (int i = 0; i < n; i++)
        if (schedule_tokens(s, prompts[i], (work - s->work) / 2,
                            DIV_UP(min_batch_tokens - s->batch.n_tokens, 2),
                            DIV_UP(s->config.max_tokens - s->batch.n_tokens, 2)))
            break;
    qsort(prompts, n, sizeof *prompts, by_fewest_remaining);
    for (int i = 0; i < n; i++)
        schedule_tokens(s, prompts[i], work - s->work, min_batch_tokens - s->batch.n_tokens,
                        INT32_MAX);
}

/*
 * An express step computes one short, newly admitted prompt and nothing else, so that its first
 * token does not wait for a large batch of decodes. The prompt must be the only running sequence of
 * the tenant with the lowest virtual time. Express steps never come twice in a row.
 */
static bool schedule_express(struct scheduler *s)
{
    const struct tenant_queue *queue = list_first(&s->queues.active, struct tenant_queue, link);
    if (s->was_express || !queue || queue->n_running != 1 || s->n_running < EXPRESS_RUNNING_MIN)
        return false;
    list_for_each (struct sequence, seq, &s->running, link)
        if (seq->queue == queue && seq->admitted_step == s->n_steps &&
            (int)seq->tokens.n == seq->n_prompt && sequence_n_uncomputed(seq) <= EXPRESS_TOKENS_MAX)
            return schedule_tokens(s, seq, 0, EXPRESS_TOKENS_MAX, EXPRESS_TOKENS_MAX) > 0;
    return false;
}

/* An ordinary step, in the order given at the top of this file. */
static void schedule_mixed(struct scheduler *s, double work)
{
    list_for_each (struct sequence, seq, &s->running, link)
        if (sequence_n_uncomputed(seq) == 1)
            schedule_tokens(s, seq, 0, 1, 1);
    /* Even if the decodes exceed the budget, prefill gets as much work as they do. */
    work = fmax(work, 2 * s->work);
    int n_decodes = s->batch.n_tokens, min_batch_tokens = n_decodes + PREFILL_TOKENS_MIN;
    list_for_each (struct tenant_queue, queue, &s->queues.active, link)
        if (queue->n_running > 0)
            schedule_prefills(s, queue, work, min_batch_tokens);
    /* In a step without prefill, drafts get prefill's share of the budget. */
    if (s->config.speculates && s->batch.n_tokens == n_decodes)
        draft_plan(s, work, min_batch_tokens);
}

static struct batch_output make_output(const struct scheduler *s, struct sequence *seq, int row,
                                       int position)
{
    struct batch_output output = {
        .row = row,
        .sampling = seq->sampling,
        .history = seq->tokens.ids,
        .n_history = position + 1,
        .n_prompt = MIN(seq->n_prompt, position + 1),
        .score = seq->is_scoring ? &seq->tokens.ids[position + 1] : NULL,
        .mask = seq->mask,
        .counts = &seq->counts,
    };
    if (!seq->is_scoring && sampling_has_penalties(&seq->sampling))
        token_counts_update(&seq->counts, &output, (int)seq->tokens.n, s->config.vocab_size);
    return output;
}

static void fill_batch(struct scheduler *s)
{
    struct batch *batch = &s->batch;
    struct batch_output *output = batch->outputs;
    int row = 0;
    list_for_each (struct sequence, seq, &s->running, link) {
        if (seq->n_scheduled == 0)
            continue;
        int n_rows = seq->n_scheduled + seq->n_draft;
        seq->draft = &batch->tokens[row + seq->n_scheduled];
        s->scheduled[batch->n_seqs] = seq;
        struct batch_seq *rows = &batch->seqs[batch->n_seqs++];
        *rows =
            (struct batch_seq){row, n_rows, seq->n_computed, .block_tables = {seq->block_table}};
        if (seq->groups)
            group_tables_describe(seq, rows);
        const int32_t *ids = seq->tokens.ids;
        for (int at = seq->n_computed; at < seq->n_computed + n_rows; at++, row++) {
            batch->tokens[row] = ids[at];
            if (has_output(seq, at))
                *output++ = make_output(s, seq, row, at);
        }
    }
}

void scheduler_plan(struct scheduler *s, double work)
{
    s->batch.n_tokens = s->batch.n_seqs = s->batch.n_outputs = s->n_draft = 0;
    s->budget = work;
    s->work = 0;
    s->n_steps++;
    admission_run(s);
    fair_queue_sort(&s->queues);
    list_for_each (struct sequence, seq, &s->running, link) {
        seq->n_outputs = seq->n_draft = 0;
        sequence_skip_cached(seq, s->cache);
    }
    if (!(s->was_express = schedule_express(s)))
        schedule_mixed(s, work);
    fill_batch(s);
}

static void mark_backlogged(struct scheduler *s)
{
    list_for_each (struct tenant_queue, queue, &s->queues.active, link)
        queue->backlogged = queue->n_waiting > 0;
    list_for_each (struct sequence, seq, &s->running, link)
        seq->queue->backlogged |= sequence_n_uncomputed(seq) > 0;
}

void scheduler_advance(struct scheduler *s)
{
    for (int i = 0; i < s->batch.n_seqs; i++) {
        struct sequence *seq = s->scheduled[i];
        int first = MAX(seq->n_computed, seq->n_charged);
        sequence_advance(seq, s->cache, s->hash);
        seq->n_replay = 0;
        seq->n_charged = MAX(seq->n_computed, first);
        seq->queue->virtual_time +=
            (double)(seq->n_charged - first + seq->n_draft) / seq->account->weight;
    }
    mark_backlogged(s);
    fair_queue_advance(&s->queues);
}
