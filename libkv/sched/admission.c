#include "libkv/sched/admission.h"

/* A tenant's last running sequence gives way only to one who is this many tokens behind. */
enum { QUANTUM_TOKENS = 256 };

/* So many of the next victims are saved ahead of need, since a stream never waits for that. */
enum { SAVED_AHEAD_SHARE = 8, SAVED_AHEAD_MAX = 1024 };

void admission_set_state(struct scheduler *s, struct sequence *seq, enum sequence_state state)
{
    struct tenant_queue *queue = seq->queue;
    int n_running = (state == SEQUENCE_RUNNING) - (seq->state == SEQUENCE_RUNNING);
    int n_waiting = (state == SEQUENCE_WAITING) - (seq->state == SEQUENCE_WAITING);
    s->n_running += n_running;
    s->n_waiting += n_waiting;
    fair_queue_add_counts(&s->queues, queue, n_running, n_waiting);
    seq->state = state;
    list_remove(&seq->link);
    if (state == SEQUENCE_PAUSED)
        return;

    struct list *head = state == SEQUENCE_RUNNING ? &s->running : &queue->waiting, *before = head;
    while (before->prev != head &&
           CONTAINER_OF(before->prev, struct sequence, link)->rank > seq->rank)
        before = before->prev;
    list_insert_before(before, &seq->link);
}

static struct sequence *worst_ranked_running(const struct scheduler *s,
                                             const struct tenant_queue *queue)
{
    for (struct list *link = s->running.prev; link != &s->running; link = link->prev)
        if (CONTAINER_OF(link, struct sequence, link)->queue == queue)
            return CONTAINER_OF(link, struct sequence, link);
    return NULL;
}

static void preempt(struct scheduler *s, struct sequence *seq)
{
    for (int i = seq->n_pages; i-- > 0;)
        if (cache_page(s->cache, seq->block_table[i])->n_references == 1)
            cache_swap_out(s->cache, seq->block_table[i],
                           s->costs.swap_work <
                               PAGE_TOKENS * scheduler_token_work(s, i * PAGE_TOKENS));
    sequence_suspend(seq, s->cache);
    admission_set_state(s, seq, SEQUENCE_WAITING);
    s->n_preemptions++;
    seq->queue->n_preemptions++;
}

enum resource { RESOURCE_SLOTS, RESOURCE_PAGES };

/* What it would have with `n` more, for its weight. */
static double weighted_share(const struct tenant_queue *queue, enum resource resource, int n)
{
    n += resource == RESOURCE_SLOTS ? queue->n_running : queue->tenant->n_by_state[PAGE_ACTIVE];
    return n / tenant_queue_weight(queue);
}

/* Of those with a running sequence; or NULL. */
static struct tenant_queue *largest_user(const struct scheduler *s, enum resource resource)
{
    struct tenant_queue *found = NULL;
    list_for_each (struct tenant_queue, queue, &s->queues.active, link)
        if (queue->n_running > 0 &&
            (!found || weighted_share(queue, resource, 0) > weighted_share(found, resource, 0)))
            found = queue;
    return found;
}

void scheduler_preempt(struct scheduler *s)
{
    preempt(s, worst_ranked_running(s, largest_user(s, RESOURCE_PAGES)));
}

struct sequence *scheduler_next_waiting(const struct scheduler *s)
{
    struct tenant_queue *queue = fair_queue_next(&s->queues, true);
    return queue ? list_first(&queue->waiting, struct sequence, link) : NULL;
}

struct sequence *scheduler_best_ranked(const struct scheduler *s)
{
    struct sequence *running = list_first(&s->running, struct sequence, link),
                    *next = scheduler_next_waiting(s);
    return !running || (next && next->rank < running->rank) ? next : running;
}

static int pages_needed(struct scheduler *s, struct sequence *seq)
{
    return sequence_page_need(seq, s->cache, s->hash).n_available;
}

struct sequence *scheduler_unschedulable(struct scheduler *s)
{
    struct sequence *seq = scheduler_next_waiting(s);
    return seq && sequence_page_need(seq, s->cache, s->hash).n_unpinned > cache_capacity(s->cache)
               ? seq
               : NULL;
}

int scheduler_pages_wanted(struct scheduler *s)
{
    int n_pages = 0;
    list_for_each (struct sequence, seq, &s->running, link)
        n_pages += pages_needed(s, seq);
    struct sequence *next = scheduler_next_waiting(s);
    if (next && s->n_running < s->config.max_seqs)
        n_pages += pages_needed(s, next) + s->n_running;
    return n_pages;
}

/* A tenant's only running sequence may evict anything, so that whatever fits alone can run. */
static int pages_available_to(const struct scheduler *s, const struct sequence *seq)
{
    bool alone = seq->queue->n_running == (seq->state == SEQUENCE_RUNNING);
    return cache_available(s->cache) - (alone ? 0 : cache_protected(s->cache, seq->tenant));
}

static struct sequence *allocate_running(struct scheduler *s)
{
    list_for_each (struct sequence, seq, &s->running, link) {
        int n = pages_needed(s, seq);
        if (n > 0 && n > pages_available_to(s, seq))
            return seq;
        sequence_allocate(seq, s->cache, s->hash);
    }
    return NULL;
}

static void grow_running(struct scheduler *s)
{
    while (allocate_running(s))
        scheduler_preempt(s);
}

/* While nothing else runs, saving costs nobody else anything. */
static bool victims_are_saved(struct scheduler *s, struct sequence *seq)
{
    int n_new = sequence_page_need(seq, s->cache, s->hash).n_new;
    if (n_new <= cache_available_without_eviction(s->cache))
        return true;
    sequence_touch(seq, s->cache, s->hash);
    return cache_save_victims(s->cache, seq->tenant, n_new, s->n_running > 0) ||
           s->costs.skip_save_wait;
}

/* Whom a waiting sequence may preempt to get `n` more of something; or NULL. */
static struct sequence *preemption_victim(const struct scheduler *s, const struct sequence *seq,
                                          enum resource resource, int n)
{
    const struct tenant_queue *own = seq->queue, *other = largest_user(s, resource);
    if (other && other != own &&
        weighted_share(other, resource, -1) >= weighted_share(own, resource, n) &&
        (other->n_running > 1 || own->virtual_time <= other->virtual_time))
        return worst_ranked_running(s, other);
    list_for_each (struct tenant_queue, ahead, &s->queues.active, link)
        if (own->n_running == 0 && ahead->n_running > 0 &&
            ahead->virtual_time > own->virtual_time + QUANTUM_TOKENS / tenant_queue_weight(ahead))
            return worst_ranked_running(s, ahead);
    struct sequence *worst = worst_ranked_running(s, own);
    return worst && worst->rank > seq->rank ? worst : NULL;
}

static void add_pending_prefill(const struct sequence *seq)
{
    seq->queue->virtual_finish +=
        ((int)seq->tokens.n - seq->n_computed_max) / tenant_queue_weight(seq->queue);
}

static void admit_waiting(struct scheduler *s)
{
    list_for_each (struct tenant_queue, queue, &s->queues.active, link) {
        queue->virtual_finish = queue->virtual_time;
        queue->skipped = false;
    }
    list_for_each (struct sequence, seq, &s->running, link)
        add_pending_prefill(seq);

    s->waits_for_saves = false;
    for (struct tenant_queue *queue; (queue = fair_queue_next(&s->queues, false));) {
        struct sequence *seq = CONTAINER_OF(queue->waiting.next, struct sequence, link), *victim;
        bool has_slot = s->n_running < s->config.max_seqs;
        /* A spare page for each running sequence, or the newcomer would be preempted at once. */
        int n_needed = pages_needed(s, seq), n = n_needed + s->n_running;
        if (has_slot && n <= pages_available_to(s, seq)) {
            if ((s->waits_for_saves = !victims_are_saved(s, seq)))
                return;
            sequence_allocate(seq, s->cache, s->hash);
            admission_set_state(s, seq, SEQUENCE_RUNNING);
            seq->admitted_step = s->n_steps;
            add_pending_prefill(seq);
        } else if ((victim = preemption_victim(s, seq, has_slot ? RESOURCE_PAGES : RESOURCE_SLOTS,
                                               has_slot ? n_needed : 1)) &&
                   victim->admitted_step != s->n_steps) {
            preempt(s, victim);
        } else if (has_slot && queue->n_running > 0) {
            /* It is being served, so those who want little may have what it cannot use. */
            list_for_each (struct tenant_queue, other, &s->queues.active, link)
                other->skipped |= other == queue || other->tenant->is_queueing;
        } else {
            return;
        }
    }
}

void admission_run(struct scheduler *s)
{
    grow_running(s);
    admit_waiting(s);
    int n_ahead = MIN(cache_count(s->cache).pages / SAVED_AHEAD_SHARE, SAVED_AHEAD_MAX);
    cache_save_victims(s->cache, NULL, n_ahead + s->n_running, true);
}
