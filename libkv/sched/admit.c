#include "libkv/sched/admit.h"

#include <math.h>

/* A tenant's last running sequence gives way only to one who is this many tokens behind. */
enum { QUANTUM_TOKENS = 256 };

/* So many of the next victims are saved ahead of need, since a stream never waits for that. */
enum { SAVED_AHEAD_SHARE = 8, SAVED_AHEAD_MAX = 1024 };

static double weight_of(const struct lane *lane)
{
    return lane->holding->account->weight;
}

void admit_move(struct scheduler *s, struct sequence *seq, enum sequence_state state)
{
    struct lane *lane = seq->lane;
    int n_running = (state == SEQUENCE_RUNNING) - (seq->state == SEQUENCE_RUNNING);
    int n_waiting = (state == SEQUENCE_WAITING) - (seq->state == SEQUENCE_WAITING);
    bool was_busy = lane->n_running + lane->n_waiting > 0;
    s->n_running += n_running;
    s->n_waiting += n_waiting;
    lane->n_running += n_running;
    lane->n_waiting += n_waiting;
    lane->holding->is_backlogged = lane->n_waiting > 0 && lane->n_running + lane->n_waiting > 1;
    if (was_busy != (lane->n_running + lane->n_waiting > 0)) {
        list_remove(&lane->link);
        list_insert_before(was_busy ? &s->resting : &s->busy, &lane->link);
        lane->due = lane->served = fmax(lane->served, s->least_served);
    }
    seq->state = state;
    list_remove(&seq->link);
    if (state == SEQUENCE_PAUSED)
        return;

    struct list *head = state == SEQUENCE_RUNNING ? &s->running : &lane->waiting, *place = head;
    while (place->prev != head &&
           CONTAINER_OF(place->prev, struct sequence, link)->rank > seq->rank)
        place = place->prev;
    list_insert_before(place, &seq->link);
}

static struct sequence *worst_of(const struct scheduler *s, const struct lane *lane)
{
    for (struct list *link = s->running.prev; link != &s->running; link = link->prev)
        if (CONTAINER_OF(link, struct sequence, link)->lane == lane)
            return CONTAINER_OF(link, struct sequence, link);
    return NULL;
}

static void preempt(struct scheduler *s, struct sequence *seq)
{
    for (int i = seq->n_pages; i-- > 0;)
        if (cache_page(s->cache, seq->pages[i])->n_references == 1)
            cache_swap(s->cache, seq->pages[i],
                       s->costs.swap < PAGE_TOKENS * scheduler_work(s, i * PAGE_TOKENS));
    sequence_suspend(seq, s->cache);
    admit_move(s, seq, SEQUENCE_WAITING);
    s->n_preemptions++;
    seq->lane->n_preemptions++;
}

enum good { SLOTS, PAGES };

/* What it would have with `n` more, for its weight. */
static double share_of(const struct lane *lane, enum good good, int n)
{
    n += good == SLOTS ? lane->n_running : lane->holding->n_by_use[USE_ACTIVE];
    return n / weight_of(lane);
}

/* Of those with a running sequence; or NULL. */
static struct lane *richest(const struct scheduler *s, enum good good)
{
    struct lane *found = NULL;
    list_for_each (struct lane, lane, &s->busy, link)
        if (lane->n_running > 0 && (!found || share_of(lane, good, 0) > share_of(found, good, 0)))
            found = lane;
    return found;
}

void scheduler_preempt(struct scheduler *s)
{
    preempt(s, worst_of(s, richest(s, PAGES)));
}

static struct lane *next_lane(const struct scheduler *s, bool all)
{
    struct lane *next = NULL;
    list_for_each (struct lane, lane, &s->busy, link)
        if (lane->n_waiting > 0 && (all || !lane->passed_over) &&
            (!next || lane->due < next->due ||
             (lane->due == next->due && lane->n_running < next->n_running)))
            next = lane;
    return next;
}

struct sequence *scheduler_next(const struct scheduler *s)
{
    struct lane *lane = next_lane(s, true);
    return lane ? list_first(&lane->waiting, struct sequence, link) : NULL;
}

int scheduler_count_ahead(const struct scheduler *s, const struct lane *lane, int index)
{
    int n = index;
    list_for_each (struct lane, other, &s->busy, link)
        if (other != lane)
            n += (int)fmin(other->n_waiting,
                           index * weight_of(other) / weight_of(lane) + (other->due < lane->due));
    return n;
}

struct sequence *scheduler_first(const struct scheduler *s)
{
    struct sequence *running = list_first(&s->running, struct sequence, link),
                    *next = scheduler_next(s);
    return !running || (next && next->rank < running->rank) ? next : running;
}

static int need(struct scheduler *s, struct sequence *seq)
{
    return sequence_need(seq, s->cache, s->hash).n_available;
}

struct sequence *scheduler_misfit(struct scheduler *s)
{
    struct sequence *seq = scheduler_next(s);
    return seq && sequence_need(seq, s->cache, s->hash).n_unpinned > cache_capacity(s->cache)
               ? seq
               : NULL;
}

int scheduler_demand(struct scheduler *s)
{
    int demand = 0;
    list_for_each (struct sequence, seq, &s->running, link)
        demand += need(s, seq);
    struct sequence *next = scheduler_next(s);
    if (next && s->n_running < s->config.max_seqs)
        demand += need(s, next) + s->n_running;
    return demand;
}

/* A tenant's only running sequence may evict anything, so that whatever fits alone can run. */
static int room_for(const struct scheduler *s, const struct sequence *seq)
{
    bool alone = seq->lane->n_running == (seq->state == SEQUENCE_RUNNING);
    return cache_available(s->cache) - (alone ? 0 : cache_protected(s->cache, seq->holding));
}

static struct sequence *first_in_need(struct scheduler *s)
{
    list_for_each (struct sequence, seq, &s->running, link) {
        int n = need(s, seq);
        if (n > 0 && n > room_for(s, seq))
            return seq;
        sequence_allocate(seq, s->cache, s->hash);
    }
    return NULL;
}

static void grow_running(struct scheduler *s)
{
    while (first_in_need(s))
        scheduler_preempt(s);
}

/* While nothing else runs, saving costs nobody else anything. */
static bool victims_are_saved(struct scheduler *s, struct sequence *seq)
{
    int n_new = sequence_need(seq, s->cache, s->hash).n_new;
    if (n_new <= cache_spare(s->cache))
        return true;
    sequence_touch(seq, s->cache, s->hash);
    return cache_prepare(s->cache, seq->holding, n_new, s->n_running > 0) || s->costs.impatient;
}

/* Whom a waiting sequence may preempt to get `n` more of something; or NULL. */
static struct sequence *victim_for(const struct scheduler *s, const struct sequence *seq,
                                   enum good good, int n)
{
    const struct lane *own = seq->lane, *other = richest(s, good);
    if (other && other != own && share_of(other, good, -1) >= share_of(own, good, n) &&
        (other->n_running > 1 || own->served <= other->served))
        return worst_of(s, other);
    list_for_each (struct lane, ahead, &s->busy, link)
        if (own->n_running == 0 && ahead->n_running > 0 &&
            ahead->served > own->served + QUANTUM_TOKENS / weight_of(ahead))
            return worst_of(s, ahead);
    struct sequence *worst = worst_of(s, own);
    return worst && worst->rank > seq->rank ? worst : NULL;
}

static void add_due(const struct sequence *seq)
{
    seq->lane->due += ((int)seq->tokens.n - seq->n_reached) / weight_of(seq->lane);
}

static void admit_waiting(struct scheduler *s)
{
    list_for_each (struct lane, lane, &s->busy, link) {
        lane->due = lane->served;
        lane->passed_over = false;
    }
    list_for_each (struct sequence, seq, &s->running, link)
        add_due(seq);

    s->stalled = false;
    for (struct lane *lane; (lane = next_lane(s, false));) {
        struct sequence *seq = CONTAINER_OF(lane->waiting.next, struct sequence, link), *victim;
        bool has_slot = s->n_running < s->config.max_seqs;
        /* A spare page for each running sequence, or the newcomer would be preempted at once. */
        int n_own = need(s, seq), n = n_own + s->n_running;
        if (has_slot && n <= room_for(s, seq)) {
            if ((s->stalled = !victims_are_saved(s, seq)))
                return;
            sequence_allocate(seq, s->cache, s->hash);
            admit_move(s, seq, SEQUENCE_RUNNING);
            seq->admitted_step = s->n_steps;
            add_due(seq);
        } else if ((victim = victim_for(s, seq, has_slot ? PAGES : SLOTS, has_slot ? n_own : 1)) &&
                   victim->admitted_step != s->n_steps) {
            preempt(s, victim);
        } else if (has_slot && lane->n_running > 0) {
            /* It is being served, so those who want little may have what it cannot use. */
            list_for_each (struct lane, other, &s->busy, link)
                other->passed_over |= other == lane || other->holding->is_backlogged;
        } else {
            return;
        }
    }
}

void admit_sequences(struct scheduler *s)
{
    grow_running(s);
    admit_waiting(s);
    int n_ahead = MIN(cache_count(s->cache).pages / SAVED_AHEAD_SHARE, SAVED_AHEAD_MAX);
    cache_prepare(s->cache, NULL, n_ahead + s->n_running, true);
}
