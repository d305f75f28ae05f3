/*
 * Admission and preemption.
 *
 * Pages are allocated for known tokens only, and none are reserved for the reply, since most
 * replies end far short of their limit. So the pool can run out. Running sequences get their pages
 * first. When there are too few, the tenant with the most active pages for its weight has its worst
 * ranked sequence preempted. A preempted sequence releases its pages to the prefix cache and waits
 * again. Each page that only it was using is swapped to a lower tier if a save and a load cost less
 * than recomputing the page. On resuming, the sequence reuses whichever pages have survived.
 *
 * Waiting sequences are then admitted: tenants by virtual finish time (fair_queue.c), and each
 * tenant's sequences strictly by rank. A sequence needs a slot, which is one of `max_seqs`, and
 * pages for its whole prompt, so that a prefill does not run out of pages midway. If it lacks
 * either, it may preempt; see preemption_victim. A sequence is never preempted in the step that
 * admitted it, so admission cannot loop.
 *
 * For a model that needs snapshots, "its whole prompt" means the pages of full attention, a window
 * and a chunk for each other group, and the recurrent state. A sequence may also follow another
 * instead of taking pages; see follow.h.
 */
#include "libkv/sched/admission.h"

#include "libkv/sched/follow.h"
#include "libkv/sched/group_tables.h"

/* A time slice, in tokens, for requests that do not fit together. See preemption_victim. */
enum { QUANTUM_TOKENS = 256 };

/*
 * A decode cannot wait for a save, so the next victims of eviction are saved ahead of need:
 * 1/SAVED_AHEAD_SHARE of the pool, up to SAVED_AHEAD_MAX pages.
 */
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

static void requeue(struct scheduler *s, struct sequence *seq)
{
    sequence_suspend(seq, s->cache);
    admission_set_state(s, seq, SEQUENCE_WAITING);
}

static void preempt(struct scheduler *s, struct sequence *seq)
{
    sequence_swap_out(seq, s->cache, s->costs.swap_work, s->config.attention_span);
    requeue(s, seq);
    s->n_preemptions++;
    seq->queue->n_preemptions++;
}

enum resource { RESOURCE_SLOTS, RESOURCE_PAGES };

/* A tenant's slots or active pages, plus `n`, divided by its weight. */
static double weighted_share(const struct tenant_queue *queue, enum resource resource, int n)
{
    n += resource == RESOURCE_SLOTS ? queue->n_running : queue->tenant->n_by_state[PAGE_ACTIVE];
    return n / tenant_queue_weight(queue);
}

/* Among the tenants with a running sequence, the one with the largest weighted share; or NULL. */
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

/* The waiting sequence that is next to be admitted; or NULL. */
static struct sequence *next_waiting(const struct scheduler *s)
{
    struct tenant_queue *queue = fair_queue_next(&s->queues, true);
    return queue ? list_first(&queue->waiting, struct sequence, link) : NULL;
}

struct sequence *scheduler_best_ranked(const struct scheduler *s)
{
    struct sequence *running = list_first(&s->running, struct sequence, link),
                    *next = next_waiting(s);
    return !running || (next && next->rank < running->rank) ? next : running;
}

static int pages_needed(struct scheduler *s, struct sequence *seq)
{
    return sequence_page_need(seq, s->cache, s->hash).n_available;
}

struct sequence *scheduler_unschedulable(struct scheduler *s)
{
    struct sequence *seq = next_waiting(s);
    return seq && sequence_page_need(seq, s->cache, s->hash).n_unpinned > cache_capacity(s->cache)
               ? seq
               : NULL;
}

int scheduler_pages_wanted(struct scheduler *s)
{
    int n_pages = 0;
    list_for_each (struct sequence, seq, &s->running, link)
        n_pages += pages_needed(s, seq);
    struct sequence *next = next_waiting(s);
    if (next && s->n_running < s->config.max_seqs)
        n_pages += pages_needed(s, next) + scheduler_headroom(s);
    return n_pages;
}

/*
 * A tenant's only running sequence may evict even other tenants' protected pages, so that every
 * request that fits in the pool alone can run.
 */
static int pages_available_to(const struct scheduler *s, const struct sequence *seq)
{
    bool alone = seq->queue->n_running == (seq->state == SEQUENCE_RUNNING);
    return cache_available(s->cache) - (alone ? 0 : cache_protected(s->cache, seq->tenant));
}

/*
 * Starts to save the pages that `n` allocations for `seq` would evict, and returns whether `seq`
 * must wait for that. While other sequences run, it waits only for held and swapped-out pages.
 * Alone it waits for all, since the wait then delays nobody else.
 */
static bool waits_for_victims(struct scheduler *s, const struct sequence *seq, int n)
{
    bool has_company = s->n_running > (seq->state == SEQUENCE_RUNNING);
    if (cache_save_victims(s->cache, seq->tenant, n, has_company) || s->costs.skip_save_wait)
        return false;
    return s->waits_for_saves = true;
}

/*
 * Allocates for the running sequences, by rank. Returns the first that lacks pages, or NULL.
 *
 * A sequence whose state has just become a snapshot needs a whole new state. That may evict more
 * than was saved ahead, even that snapshot, so the sequence sits out steps until the saves end.
 */
static struct sequence *allocate_running(struct scheduler *s)
{
    list_for_each (struct sequence, seq, &s->running, link) {
        int n = pages_needed(s, seq);
        if (n > 0 && n > pages_available_to(s, seq))
            return seq;
        if (!seq->groups || seq->groups->n_lacking == 0 || !waits_for_victims(s, seq, n))
            sequence_allocate(seq, s->cache, s->hash);
    }
    return NULL;
}

static void grow_running(struct scheduler *s)
{
    while (allocate_running(s))
        scheduler_preempt(s);
}

/* The sequence's own cached pages are touched first, so that they are not among the victims. */
static bool victims_are_saved(struct scheduler *s, struct sequence *seq, int n_new)
{
    if (n_new <= cache_available_without_eviction(s->cache))
        return true;
    sequence_touch(seq, s->cache, s->hash);
    return !waits_for_victims(s, seq, n_new);
}

/*
 * The sequence that waiting `seq` may preempt to get `n` more of a resource; or NULL. In order:
 *
 * 1. The worst ranked of the tenant with the largest weighted share, if that tenant, with one slot
 *    or page fewer, would still have at least the share of seq's tenant with `n` more. A tenant's
 *    last running sequence yields only to a tenant whose virtual time is no higher.
 * 2. If seq's tenant has nothing running, the worst ranked of a tenant that is more than
 *    QUANTUM_TOKENS ahead. Requests that cannot fit together thus take turns.
 * 3. The worst ranked of seq's own tenant, if it ranks after `seq`.
 */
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

/* Adds a running sequence's uncomputed tokens to its tenant's virtual finish time. */
static void add_pending_prefill(const struct sequence *seq)
{
    seq->queue->virtual_finish +=
        ((int)seq->tokens.n - seq->n_computed_max) / tenant_queue_weight(seq->queue);
}

static void admit(struct scheduler *s, struct sequence *seq)
{
    admission_set_state(s, seq, SEQUENCE_RUNNING);
    seq->admitted_step = s->n_steps;
    add_pending_prefill(seq);
}

static void admit_waiting(struct scheduler *s)
{
    list_for_each (struct tenant_queue, queue, &s->queues.active, link) {
        queue->virtual_finish = queue->virtual_time;
        queue->skipped = false;
    }
    list_for_each (struct sequence, seq, &s->running, link)
        add_pending_prefill(seq);

    for (struct tenant_queue *queue;
         !s->waits_for_saves && (queue = fair_queue_next(&s->queues, false));) {
        struct sequence *seq = CONTAINER_OF(queue->waiting.next, struct sequence, link), *victim;
        bool has_slot = s->n_running < s->config.max_seqs;
        struct page_need need = sequence_page_need(seq, s->cache, s->hash);
        int awaited = seq->groups ? follow_request_snapshot(s, seq) : 0;
        if (has_slot && awaited > 0) {
            seq->groups->phase = GROUPS_FOLLOWING;
            seq->groups->awaited = awaited;
            admit(s, seq);
        } else if (has_slot &&
                   need.n_available + scheduler_headroom(s) <= pages_available_to(s, seq)) {
            if (!victims_are_saved(s, seq, need.n_new))
                return;
            sequence_allocate(seq, s->cache, s->hash);
            admit(s, seq);
        } else if ((victim = preemption_victim(s, seq, has_slot ? RESOURCE_PAGES : RESOURCE_SLOTS,
                                               has_slot ? need.n_available : 1)) &&
                   victim->admitted_step != s->n_steps) {
            preempt(s, victim);
        } else if (has_slot && queue->n_running > 0) {
            /*
             * This tenant is short of pages but has a sequence running. Skip it and every other
             * tenant with excess demand, so that a tenant with a single request may use the pages
             * left.
             */
            list_for_each (struct tenant_queue, other, &s->queues.active, link)
                other->skipped |= other == queue || other->tenant->has_excess_demand;
        } else {
            return;
        }
    }
}

/* Requeues followers that have no leader, and sequences with a failed load. False if none. */
static bool requeue_stalled(struct scheduler *s)
{
    int n_running = s->n_running;
    list_for_each (struct sequence, seq, &s->running, link)
        if (sequence_is_following(seq) ? !follow_leader(s, seq)
                                       : seq->groups && !group_tables_check_loads(seq, s->cache))
            requeue(s, seq);
    return s->n_running < n_running;
}

void admission_run(struct scheduler *s)
{
    s->waits_for_saves = false;
    grow_running(s);
    requeue_stalled(s);
    do /* Admitting one sequence may preempt another's leader. */
        admit_waiting(s);
    while (requeue_stalled(s));
    int n_ahead = MIN(cache_count(s->cache).pages / SAVED_AHEAD_SHARE, SAVED_AHEAD_MAX);
    cache_save_victims(s->cache, NULL, n_ahead + scheduler_headroom(s), true);
}
