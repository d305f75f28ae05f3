/*
 * Weighted fair queuing by virtual time.
 *
 * A tenant's virtual time is the number of tokens computed for it, divided by its weight. A tenant
 * is backlogged while it has a waiting sequence or an unfinished prefill. The tenant with the
 * lowest virtual time is scheduled first, so over time the backlogged tenants receive tokens in
 * proportion to their weights. The unit is tokens and not requests, because requests differ in cost
 * by orders of magnitude and a reply's length is unknown in advance. Prefix cache hits and
 * recomputation after a preemption are not charged. Draft tokens are charged whether or not they
 * are accepted.
 *
 * Admission compares virtual finish times instead: the virtual time plus the prefill that the
 * tenant has been granted and has not yet computed. Otherwise the tenant that is furthest behind
 * would take every free slot in one step.
 *
 * A tenant must not save up credit while it wants little, or it could later shut the others out. So
 * the system's virtual time follows the lowest of the backlogged tenants, and a tenant that is not
 * backlogged, or that returns from idleness, is raised to the system's virtual time.
 */
#include "libkv/sched/fair_queue.h"

#include <math.h>

#include "common/base/alloc.h"

void fair_queue_init(struct fair_queue *queues)
{
    *queues = (struct fair_queue){0};
    list_init(&queues->active);
    list_init(&queues->idle);
}

void fair_queue_destroy(struct fair_queue *queues)
{
    list_splice(&queues->idle, &queues->active);
    list_for_each (struct tenant_queue, queue, &queues->idle, link)
        free(queue);
}

struct tenant_queue *fair_queue_get(struct fair_queue *queues, struct tenant_kv_usage *tenant)
{
    struct list *lists[] = {&queues->active, &queues->idle};
    for (int i = 0; i < 2; i++)
        list_for_each (struct tenant_queue, queue, lists[i], link)
            if (queue->tenant == tenant)
                return queue;
    struct tenant_queue *queue = xcalloc(1, sizeof *queue);
    queue->tenant = tenant;
    list_init(&queue->waiting);
    list_insert_before(&queues->idle, &queue->link);
    return queue;
}

void fair_queue_add_counts(struct fair_queue *queues, struct tenant_queue *queue, int n_running,
                           int n_waiting)
{
    bool was_active = queue->n_running + queue->n_waiting > 0;
    queue->n_running += n_running;
    queue->n_waiting += n_waiting;
    queue->tenant->has_excess_demand =
        queue->n_waiting > 0 && queue->n_running + queue->n_waiting > 1;
    if (was_active != (queue->n_running + queue->n_waiting > 0)) {
        list_remove(&queue->link);
        list_insert_before(was_active ? &queues->idle : &queues->active, &queue->link);
        queue->virtual_time = fmax(queue->virtual_time, queues->system_virtual_time);
        queue->virtual_finish = queue->virtual_time;
    }
}

struct tenant_queue *fair_queue_next(const struct fair_queue *queues, bool include_skipped)
{
    struct tenant_queue *next = NULL;
    list_for_each (struct tenant_queue, queue, &queues->active, link)
        if (queue->n_waiting > 0 && (include_skipped || !queue->skipped) &&
            (!next || queue->virtual_finish < next->virtual_finish ||
             (queue->virtual_finish == next->virtual_finish && queue->n_running < next->n_running)))
            next = queue;
    return next;
}

int fair_queue_count_ahead(const struct fair_queue *queues, const struct tenant_queue *queue,
                           int index)
{
    int n = index;
    list_for_each (struct tenant_queue, other, &queues->active, link)
        if (other != queue)
            n += (int)fmin(other->n_waiting,
                           index * tenant_queue_weight(other) / tenant_queue_weight(queue) +
                               (other->virtual_finish < queue->virtual_finish));
    return n;
}

static bool is_later(const struct tenant_queue *a, const struct tenant_queue *b)
{
    return a->virtual_time > b->virtual_time ||
           (a->virtual_time == b->virtual_time && a->virtual_finish > b->virtual_finish);
}

/* An insertion sort, because the order seldom changes between steps. */
void fair_queue_sort(struct fair_queue *queues)
{
    list_for_each (struct tenant_queue, queue, &queues->active, link) {
        struct list *before = queue->link.next;
        list_remove(&queue->link);
        while (before->prev != &queues->active &&
               is_later(CONTAINER_OF(before->prev, struct tenant_queue, link), queue))
            before = before->prev;
        list_insert_before(before, &queue->link);
    }
}

/*
 * The system's virtual time rises to the lowest among the backlogged tenants. When no tenant is
 * backlogged, every tenant has had all that it asked for, so all are raised to the highest.
 */
void fair_queue_advance(struct fair_queue *queues)
{
    double lowest_backlogged = INFINITY, highest = 0;
    list_for_each (struct tenant_queue, queue, &queues->active, link) {
        if (queue->backlogged)
            lowest_backlogged = fmin(lowest_backlogged, queue->virtual_time);
        highest = fmax(highest, queue->virtual_time);
    }
    queues->system_virtual_time =
        fmax(queues->system_virtual_time, fmin(lowest_backlogged, highest));
    list_for_each (struct tenant_queue, queue, &queues->active, link)
        if (!queue->backlogged)
            queue->virtual_time = fmax(queue->virtual_time, queues->system_virtual_time);
}
