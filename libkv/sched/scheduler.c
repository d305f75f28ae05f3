#include "libkv/sched/scheduler.h"

#include <assert.h>
#include <math.h>

#include "common/base/alloc.h"
#include "libkv/sched/admit.h"
#include "libkv/sched/draft.h"

/* The fewest tokens that prompts get in a step, however long that takes. */
enum { PROMPT_TOKENS_MIN = 4 };

/* A prompt of up to this many tokens may have a step to itself, among so many sequences. */
enum { EXPRESS_TOKENS_MAX = 64, EXPRESS_CROWD = 16 };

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
        .planned = xcalloc(config->max_seqs, sizeof *s->planned),
    };
    list_init(&s->running);
    list_init(&s->busy);
    list_init(&s->resting);
}

void scheduler_destroy(struct scheduler *s)
{
    if (!s->hash)
        return;
    list_splice(&s->resting, &s->busy);
    list_for_each (struct lane, lane, &s->resting, link)
        free(lane);
    hash_free(s->hash);
    free(s->batch.tokens);
    free(s->batch.seqs);
    free(s->batch.outputs);
    free(s->planned);
}

struct lane *scheduler_lane(struct scheduler *s, struct account *account)
{
    struct holding *holding = cache_holding(s->cache, account);
    struct list *lists[] = {&s->busy, &s->resting};
    for (int i = 0; i < 2; i++)
        list_for_each (struct lane, lane, lists[i], link)
            if (lane->holding == holding)
                return lane;
    struct lane *lane = xcalloc(1, sizeof *lane);
    lane->holding = holding;
    list_init(&lane->waiting);
    list_insert_before(&s->resting, &lane->link);
    return lane;
}

void scheduler_add(struct scheduler *s, struct sequence *seq)
{
    seq->lane = seq->lane ?: scheduler_lane(s, seq->account);
    seq->holding = seq->lane->holding;
    if (seq->state == SEQUENCE_PAUSED)
        admit_move(s, seq, SEQUENCE_WAITING);
}

/* Tail-optimised LRU: what a conversation's next turn needs cached to meet the target. */
static int n_wanted(struct scheduler *s, const struct sequence *seq)
{
    if (sequence_reused(seq) > 0 && seq->n_reached >= seq->n_prompt)
        s->next_prompt += (seq->n_prompt - sequence_reused(seq) - s->next_prompt) / 16;
    double n_in_time = s->costs.target / scheduler_work(s, seq->n_computed);
    return s->costs.target > 0 ? (int)fmax(seq->n_computed + s->next_prompt - n_in_time, 0)
                               : INT32_MAX;
}

void scheduler_remove(struct scheduler *s, struct sequence *seq, bool ended)
{
    if (ended)
        sequence_release(seq, s->cache, n_wanted(s, seq));
    else
        sequence_suspend(seq, s->cache);
    seq->n_paid = 0; /* Only what a preemption costs is free. */
    if (seq->lane)
        admit_move(s, seq, SEQUENCE_PAUSED);
}

static int unplanned(const struct sequence *seq)
{
    return sequence_gap(seq) - seq->n_planned;
}

static bool gives_output(const struct sequence *seq, int position)
{
    bool is_last = position + 1 >= (int)seq->tokens.n; /* or is a guess */
    return seq->scores ? position >= seq->n_reached && !is_last : is_last;
}

/* Plans as many more of a sequence's tokens as `work` pays for, within bounds. */
static int plan_tokens(struct scheduler *s, struct sequence *seq, double work, int least, int most)
{
    struct batch *batch = &s->batch;
    int n = 0;
    for (; n < most && unplanned(seq) > 0 && batch->n_tokens < s->config.max_tokens; n++) {
        int position = seq->n_computed + seq->n_planned;
        double cost = scheduler_work(s, position);
        bool gives = gives_output(seq, position);
        if ((n >= least && cost > work) || batch->n_outputs + gives > s->config.max_seqs ||
            !sequence_claim(seq, s->cache, s->n_steps))
            break;
        work -= cost;
        s->work += cost;
        seq->n_planned++;
        seq->n_outputs += gives;
        batch->n_tokens++;
        batch->n_outputs += gives;
    }
    return n;
}

static int by_nearness(const void *a, const void *b)
{
    const struct sequence *x = *(struct sequence *const *)a, *y = *(struct sequence *const *)b;
    return unplanned(x) - unplanned(y) ?: (x->rank > y->rank) - (x->rank < y->rank);
}

/* Half for its best ranked prompt, so that that finishes; the rest for those nearest to finishing.
 */
static void plan_lane(struct scheduler *s, const struct lane *lane, double work, int least_total)
{
    struct sequence **prompts = s->planned;
    int n = 0;
    list_for_each (struct sequence, seq, &s->running, link)
        if (seq->lane == lane && unplanned(seq) > 0)
            prompts[n++] = seq;
    for (int i = 0; i < n; i++)
        if (plan_tokens(s, prompts[i], (work - s->work) / 2,
                        DIV_UP(least_total - s->batch.n_tokens, 2),
                        DIV_UP(s->config.max_tokens - s->batch.n_tokens, 2)))
            break;
    qsort(prompts, n, sizeof *prompts, by_nearness);
    for (int i = 0; i < n; i++)
        plan_tokens(s, prompts[i], work - s->work, least_total - s->batch.n_tokens, INT32_MAX);
}

static bool is_ahead(const struct lane *a, const struct lane *b)
{
    return a->served > b->served || (a->served == b->served && a->due > b->due);
}

/* Least served first. The order seldom changes, which suits an insertion sort. */
static void sort_lanes(struct scheduler *s)
{
    list_for_each (struct lane, lane, &s->busy, link) {
        struct list *place = lane->link.next;
        list_remove(&lane->link);
        while (place->prev != &s->busy &&
               is_ahead(CONTAINER_OF(place->prev, struct lane, link), lane))
            place = place->prev;
        list_insert_before(place, &lane->link);
    }
}

/* A tenant who is owed a turn and has only a short prompt need not wait for a crowd's decodes. */
static bool plan_express(struct scheduler *s)
{
    const struct lane *lane = list_first(&s->busy, struct lane, link);
    if (s->express || !lane || lane->n_running != 1 || s->n_running < EXPRESS_CROWD)
        return false;
    list_for_each (struct sequence, seq, &s->running, link)
        if (seq->lane == lane && seq->admitted_step == s->n_steps &&
            (int)seq->tokens.n == seq->n_prompt && sequence_gap(seq) <= EXPRESS_TOKENS_MAX)
            return plan_tokens(s, seq, 0, EXPRESS_TOKENS_MAX, EXPRESS_TOKENS_MAX) > 0;
    return false;
}

static void plan_everyone(struct scheduler *s, double work)
{
    list_for_each (struct sequence, seq, &s->running, link)
        if (sequence_gap(seq) == 1)
            plan_tokens(s, seq, 0, 1, 1);
    /* However slow the decodes are, prompts may take as long again. */
    work = fmax(work, 2 * s->work);
    int n_decodes = s->batch.n_tokens, least_total = n_decodes + PROMPT_TOKENS_MIN;
    list_for_each (struct lane, lane, &s->busy, link)
        if (lane->n_running > 0)
            plan_lane(s, lane, work, least_total);
    /* Drafts have the prompts' allowance, in a step where no prompt wants any of it. */
    if (s->config.speculates && s->batch.n_tokens == n_decodes)
        draft_plan(s, work, least_total);
}

static void fill_batch(struct scheduler *s)
{
    struct batch *batch = &s->batch;
    struct batch_output *output = batch->outputs;
    int row = 0;
    list_for_each (struct sequence, seq, &s->running, link) {
        if (seq->n_planned == 0)
            continue;
        int n_rows = seq->n_planned + seq->n_draft;
        seq->draft = &batch->tokens[row + seq->n_planned];
        s->planned[batch->n_seqs] = seq;
        batch->seqs[batch->n_seqs++] = (struct batch_seq){row, n_rows, seq->n_computed, seq->pages};
        const int32_t *ids = seq->tokens.ids;
        for (int at = seq->n_computed; at < seq->n_computed + n_rows; at++, row++) {
            batch->tokens[row] = ids[at];
            if (gives_output(seq, at))
                *output++ = (struct batch_output){row,
                                                  seq->sampling,
                                                  ids,
                                                  at + 1,
                                                  MIN(seq->n_prompt, at + 1),
                                                  seq->scores ? &ids[at + 1] : NULL,
                                                  seq->mask};
        }
    }
}

void scheduler_plan(struct scheduler *s, double work)
{
    s->batch.n_tokens = s->batch.n_seqs = s->batch.n_outputs = s->n_draft = 0;
    s->work = 0;
    s->n_steps++;
    admit_sequences(s);
    sort_lanes(s);
    list_for_each (struct sequence, seq, &s->running, link) {
        seq->n_outputs = seq->n_draft = 0;
        sequence_catch_up(seq, s->cache);
    }
    if (!(s->express = plan_express(s)))
        plan_everyone(s, work);
    fill_batch(s);
}

/* With nobody hungry, all have had what they wanted, and so are even. */
static void level_lanes(struct scheduler *s)
{
    list_for_each (struct lane, lane, &s->busy, link)
        lane->hungry = lane->n_waiting > 0;
    list_for_each (struct sequence, seq, &s->running, link)
        seq->lane->hungry |= sequence_gap(seq) > 0;
    double least = INFINITY, most = 0;
    list_for_each (struct lane, lane, &s->busy, link) {
        least = lane->hungry ? fmin(least, lane->served) : least;
        most = fmax(most, lane->served);
    }
    s->least_served = fmax(s->least_served, fmin(least, most));
    list_for_each (struct lane, lane, &s->busy, link)
        if (!lane->hungry)
            lane->served = fmax(lane->served, s->least_served);
}

void scheduler_advance(struct scheduler *s)
{
    for (int i = 0; i < s->batch.n_seqs; i++) {
        struct sequence *seq = s->planned[i];
        int first = MAX(seq->n_computed, seq->n_paid);
        sequence_advance(seq, s->cache, s->hash);
        seq->n_paid = MAX(seq->n_computed, first);
        seq->lane->served += (double)(seq->n_paid - first + seq->n_draft) / seq->account->weight;
    }
    level_lanes(s);
}
