#include "sched/scheduler.h"

#include <assert.h>
#include <math.h>

#include "base/alloc.h"

/* So many of the next victims are saved ahead of need, since a stream never waits for that. */
enum { SAVED_AHEAD_SHARE = 8, SAVED_AHEAD_MAX = 1024 };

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

static double work_of_token(const struct scheduler *s, int position)
{
    return 1 + position / s->config.attention_span;
}

/* Tail-optimised LRU: what a conversation's next turn needs cached to meet the target. */
static int n_wanted(struct scheduler *s, const struct sequence *seq)
{
    if (sequence_reused(seq) > 0 && seq->n_reached >= seq->n_prompt)
        s->next_prompt += (seq->n_prompt - sequence_reused(seq) - s->next_prompt) / 16;
    double n_in_time = s->costs.target / work_of_token(s, seq->n_computed);
    return s->costs.target > 0 ? (int)fmax(seq->n_computed + s->next_prompt - n_in_time, 0)
                               : INT32_MAX;
}

void scheduler_remove(struct scheduler *s, struct sequence *seq, bool ended)
{
    if (ended)
        sequence_release(seq, s->cache, n_wanted(s, seq));
    else
        sequence_suspend(seq, s->cache);
    move(s, seq, SEQUENCE_PAUSED);
}

void scheduler_preempt(struct scheduler *s)
{
    struct sequence *seq = CONTAINER_OF(s->running.prev, struct sequence, link);
    for (int i = seq->n_pages; i-- > 0;)
        if (cache_page(s->cache, seq->pages[i])->n_references == 1)
            cache_swap(s->cache, seq->pages[i],
                       s->costs.swap < PAGE_TOKENS * work_of_token(s, i * PAGE_TOKENS));
    sequence_suspend(seq, s->cache);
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
    return sequence_need(seq, s->cache, s->hash).n_available;
}

struct sequence *scheduler_misfit(struct scheduler *s)
{
    struct sequence *seq = list_first(&s->waiting, struct sequence, link);
    return seq && sequence_need(seq, s->cache, s->hash).n_unpinned > cache_capacity(s->cache)
               ? seq
               : NULL;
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

/* While nothing else runs, saving costs nobody else anything. */
static bool victims_are_saved(struct scheduler *s, struct sequence *seq)
{
    int n_new = sequence_need(seq, s->cache, s->hash).n_new;
    if (n_new <= cache_spare(s->cache))
        return true;
    sequence_touch(seq, s->cache, s->hash);
    return cache_prepare(s->cache, n_new, s->n_running > 0) || s->costs.impatient;
}

static void admit(struct scheduler *s)
{
    s->stalled = false;
    for (struct sequence *seq; (seq = list_first(&s->waiting, struct sequence, link));) {
        const struct sequence *worst = list_last(&s->running, struct sequence, link);
        /* A spare page for each running sequence, or the newcomer would be preempted at once. */
        if (s->n_running < s->config.max_seqs &&
            need(s, seq) + s->n_running <= cache_available(s->cache)) {
            if ((s->stalled = !victims_are_saved(s, seq)))
                return;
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

static bool gives_output(const struct sequence *seq, int position)
{
    bool is_last = position + 1 == (int)seq->tokens.n;
    return seq->scores ? position >= seq->n_reached && !is_last : is_last;
}

/* Plans as many more of a sequence's tokens as `work` pays for, within bounds. */
static int plan_tokens(struct scheduler *s, struct sequence *seq, double work, int least, int most)
{
    struct batch *batch = &s->batch;
    int n = 0;
    for (; n < most && unplanned(seq) > 0 && batch->n_tokens < s->config.max_tokens; n++) {
        int position = seq->n_computed + seq->n_planned;
        double cost = work_of_token(s, position);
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

/* Half for the best ranked prompt, so that it finishes; the rest for those nearest to finishing. */
static void plan_prompts(struct scheduler *s, double work)
{
    int least_total = s->batch.n_tokens + PAGE_TOKENS, n = 0;
    struct sequence **prompts = s->planned;
    list_for_each (struct sequence, seq, &s->running, link)
        if (unplanned(seq) > 0)
            prompts[n++] = seq;
    for (int i = 0; i < n; i++)
        if (plan_tokens(s, prompts[i], (work - s->work) / 2, PAGE_TOKENS / 2,
                        DIV_UP(s->config.max_tokens - s->batch.n_tokens, 2)))
            break;
    qsort(prompts, n, sizeof *prompts, by_nearness);
    for (int i = 0; i < n; i++)
        plan_tokens(s, prompts[i], work - s->work, least_total - s->batch.n_tokens, INT32_MAX);
}

static void fill_batch(struct scheduler *s)
{
    struct batch *batch = &s->batch;
    struct batch_output *output = batch->outputs;
    int row = 0;
    list_for_each (struct sequence, seq, &s->running, link) {
        if (seq->n_planned == 0)
            continue;
        s->planned[batch->n_seqs] = seq;
        batch->seqs[batch->n_seqs++] =
            (struct batch_seq){row, seq->n_planned, seq->n_computed, seq->pages};
        const int32_t *ids = seq->tokens.ids;
        for (int at = seq->n_computed; at < seq->n_computed + seq->n_planned; at++, row++) {
            batch->tokens[row] = ids[at];
            if (gives_output(seq, at))
                *output++ = (struct batch_output){row,
                                                  seq->sampling,
                                                  ids,
                                                  at + 1,
                                                  MIN(seq->n_prompt, at + 1),
                                                  seq->scores ? &ids[at + 1] : NULL};
        }
    }
}

void scheduler_plan(struct scheduler *s, double work)
{
    s->batch.n_tokens = s->batch.n_seqs = s->batch.n_outputs = 0;
    s->work = 0;
    s->n_steps++;
    grow_running(s);
    admit(s);
    int n_ahead = MIN(cache_count(s->cache).pages / SAVED_AHEAD_SHARE, SAVED_AHEAD_MAX);
    cache_prepare(s->cache, n_ahead + s->n_running, true);

    list_for_each (struct sequence, seq, &s->running, link) {
        seq->n_outputs = 0;
        sequence_catch_up(seq, s->cache);
        if (sequence_gap(seq) == 1)
            plan_tokens(s, seq, 0, 1, 1);
    }
    /* However slow the decodes are, prompts may take as long again. */
    plan_prompts(s, fmax(work, 2 * s->work));
    fill_batch(s);
}

void scheduler_advance(struct scheduler *s)
{
    for (int i = 0; i < s->batch.n_seqs; i++)
        sequence_advance(s->planned[i], s->cache, s->hash);
}
