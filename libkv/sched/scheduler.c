#include "sched/scheduler.h"

#include <assert.h>
#include <math.h>

#include "base/alloc.h"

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
    list_init(&s->waiting);
}

void scheduler_destroy(struct scheduler *s)
{
    hash_free(s->hash);
    free(s->batch.tokens);
    free(s->batch.seqs);
    free(s->batch.outputs);
    free(s->planned);
}

static void move(struct scheduler *s, struct sequence *seq, enum sequence_state state)
{
    s->n_running += (state == SEQUENCE_RUNNING) - (seq->state == SEQUENCE_RUNNING);
    s->n_waiting += (state == SEQUENCE_WAITING) - (seq->state == SEQUENCE_WAITING);
    seq->state = state;
    list_remove(&seq->link);
    if (state == SEQUENCE_PAUSED)
        return;

    struct list *head = state == SEQUENCE_RUNNING ? &s->running : &s->waiting, *place = head;
    while (place->prev != head &&
           CONTAINER_OF(place->prev, struct sequence, link)->rank > seq->rank)
        place = place->prev;
    list_insert_before(place, &seq->link);
}

void scheduler_add(struct scheduler *s, struct sequence *seq)
{
    if (seq->state == SEQUENCE_PAUSED)
        move(s, seq, SEQUENCE_WAITING);
}

void scheduler_remove(struct scheduler *s, struct sequence *seq, bool ended)
{
    sequence_release(seq, s->cache, seq->shared || !ended);
    move(s, seq, SEQUENCE_PAUSED);
}

void scheduler_preempt(struct scheduler *s)
{
    struct sequence *seq = CONTAINER_OF(s->running.prev, struct sequence, link);
    sequence_release(seq, s->cache, true);
    move(s, seq, SEQUENCE_WAITING);
    s->n_preemptions++;
}

struct sequence *scheduler_first(const struct scheduler *s)
{
    struct sequence *running = list_first(&s->running, struct sequence, link);
    struct sequence *waiting = list_first(&s->waiting, struct sequence, link);
    return !running || (waiting && waiting->rank < running->rank) ? waiting : running;
}

static int need(struct scheduler *s, struct sequence *seq)
{
    return sequence_need(seq, s->cache, s->hash);
}

int scheduler_demand(struct scheduler *s)
{
    int demand = 0;
    list_for_each (struct sequence, seq, &s->running, link)
        demand += need(s, seq);
    struct sequence *next = list_first(&s->waiting, struct sequence, link);
    if (next && s->n_running < s->config.max_seqs)
        demand += need(s, next) + s->n_running;
    return demand;
}

static void grow_running(struct scheduler *s)
{
    for (struct list *link = s->running.next; link != &s->running; link = link->next) {
        struct sequence *seq = CONTAINER_OF(link, struct sequence, link);
        while (need(s, seq) > cache_available(s->cache)) {
            scheduler_preempt(s);
            if (seq->state != SEQUENCE_RUNNING)
                return;
        }
        sequence_allocate(seq, s->cache, s->hash);
    }
}

static void admit(struct scheduler *s)
{
    for (struct sequence *seq; (seq = list_first(&s->waiting, struct sequence, link));) {
        const struct sequence *worst = list_last(&s->running, struct sequence, link);
        /* A spare page for each running sequence, or the newcomer would be preempted at once. */
        if (s->n_running < s->config.max_seqs &&
            need(s, seq) + s->n_running <= cache_available(s->cache)) {
            sequence_allocate(seq, s->cache, s->hash);
            move(s, seq, SEQUENCE_RUNNING);
        } else if (worst && worst->rank > seq->rank) {
            scheduler_preempt(s);
        } else {
            return;
        }
    }
}

static int unplanned(const struct sequence *seq)
{
    return sequence_gap(seq) - seq->n_planned;
}

/* Plans as many more of a sequence's tokens as `work` pays for, within bounds. */
static int plan_tokens(struct scheduler *s, struct sequence *seq, double work, int least, int most)
{
    int n = 0;
    most = MIN(most, MIN(unplanned(seq), s->config.max_tokens - s->batch.n_tokens));
    for (int position = seq->n_computed + seq->n_planned; n < most; n++) {
        double cost = 1 + (position + n) / s->config.attention_span;
        if (n >= least && cost > work)
            break;
        work -= cost;
        s->work += cost;
    }
    seq->n_planned += n;
    s->batch.n_tokens += n;
    return n;
}

static struct sequence *nearest_to_done(const struct scheduler *s)
{
    struct sequence *nearest = NULL;
    list_for_each (struct sequence, seq, &s->running, link)
        if (unplanned(seq) > 0 && (!nearest || unplanned(seq) < unplanned(nearest)))
            nearest = seq;
    return nearest;
}

/* Half for the best ranked prompt, so that it finishes; the rest for those nearest to finishing. */
static void plan_prompts(struct scheduler *s, double work)
{
    int least_total = s->batch.n_tokens + PAGE_TOKENS;
    list_for_each (struct sequence, seq, &s->running, link) {
        if (unplanned(seq) > 0) {
            plan_tokens(s, seq, (work - s->work) / 2, PAGE_TOKENS / 2,
                        DIV_UP(s->config.max_tokens - s->batch.n_tokens, 2));
            break;
        }
    }
    for (struct sequence *seq; (seq = nearest_to_done(s));)
        if (plan_tokens(s, seq, work - s->work, least_total - s->batch.n_tokens, INT32_MAX) == 0)
            break;
}

static void fill_batch(struct scheduler *s)
{
    struct batch *batch = &s->batch;
    int row = 0;
    list_for_each (struct sequence, seq, &s->running, link) {
        if (seq->n_planned == 0)
            continue;
        s->planned[batch->n_seqs] = seq;
        batch->seqs[batch->n_seqs++] =
            (struct batch_seq){row, seq->n_planned, seq->n_computed, seq->pages};
        for (int i = 0; i < seq->n_planned; i++)
            batch->tokens[row++] = seq->tokens.ids[seq->n_computed + i];
        if (unplanned(seq) == 0)
            batch->outputs[batch->n_outputs++] = (struct batch_output){
                row - 1, seq->sampling, seq->tokens.ids, (int)seq->tokens.n, seq->n_prompt, NULL};
    }
}

void scheduler_plan(struct scheduler *s, double work)
{
    s->batch.n_tokens = s->batch.n_seqs = s->batch.n_outputs = 0;
    s->work = 0;
    grow_running(s);
    admit(s);

    list_for_each (struct sequence, seq, &s->running, link)
        if (sequence_gap(seq) == 1)
            plan_tokens(s, seq, 0, 1, 1);
    /* However slow the decodes are, prompts may take as long again. */
    plan_prompts(s, fmax(work, 2 * s->work));
    fill_batch(s);
}

void scheduler_advance(struct scheduler *s)
{
    for (int i = 0; i < s->batch.n_seqs; i++)
        sequence_advance(s->planned[i], s->cache, s->hash);
}
