/*
 * Eviction order: weighted fair shares among tenants, and LRU by priority within a tenant.
 *
 * Among the tenants that have idle pages, the victim comes from the one with the most pages for its
 * weight. So a tenant that floods the pool soon evicts only its own prefixes. Within that tenant,
 * the victim is the least recently released page of the lowest eviction priority. The classes of
 * priority are, from lowest to highest: batch, normal and interactive requests, and then held
 * pages. A sequence releases its pages last page first, so eviction shortens a cached prefix
 * instead of removing its start.
 *
 * Tail-optimised eviction (the tail is that of the latency distribution) splits each class in two.
 * Plain LRU keeps recent conversations whole and loses old ones whole, so a miss recomputes an
 * entire conversation, and those misses set the high percentiles of time to first token. But a
 * conversation meets a latency target as long as the uncached part of its next turn can be computed
 * within that target. So when a sequence ends, the last pages, which its next turn could recompute
 * in time, are marked "surplus" (see n_tokens_to_keep in sched/scheduler.c). All surplus pages of a
 * class are evicted before its other pages. More tokens are recomputed in total, and fewer turns
 * miss the target; docs/sessions.md has the figures.
 *
 * With snapshots (groups.h), pages differ in the work that they save, which is their "value". So a
 * list is really in the order of GreedyDual-Size. A released page's credit is its value plus the
 * highest credit evicted so far, and the lowest credit goes first. Valuable pages thus last longer,
 * but not for ever. Without snapshots every value is 0, and the order is LRU.
 */
#include "libkv/cache/eviction.h"

#include "common/base/macros.h"

static double credit_of(struct list *link)
{
    return CONTAINER_OF(link, struct page, link)->credit;
}

/* Pages come in runs of equal credit, so a search from the last insertion is usually short. */
void eviction_insert(struct page *page, int priority)
{
    struct tenant_kv_usage *tenant = page->tenant;
    struct list *head = &tenant->idle[priority], *next = head;
    page->credit = tenant->inflation + page->value;
    if (!list_empty(head) && credit_of(head->prev) > page->credit) {
        if (tenant->last_inserted && tenant->last_inserted_priority == priority)
            next = &tenant->last_inserted->link;
        while (next->prev != head && credit_of(next->prev) > page->credit)
            next = next->prev;
        while (credit_of(next) <= page->credit)
            next = next->next;
        tenant->last_inserted = page;
        tenant->last_inserted_priority = priority;
    }
    list_insert_before(next, &page->link);
}

void eviction_remove(struct page *page)
{
    if (page->tenant && page->tenant->last_inserted == page)
        page->tenant->last_inserted = NULL;
    list_remove(&page->link);
}

void eviction_start(const struct list *tenants)
{
    list_for_each (struct tenant_kv_usage, tenant, tenants, link) {
        tenant->cursor.last = NULL;
        tenant->cursor.priority = tenant->cursor.n_visited = 0;
    }
}

struct page *eviction_next(const struct list *tenants, const struct tenant_kv_usage *requester,
                           int n_taken)
{
    struct tenant_kv_usage *largest = NULL;
    double largest_share = 0;
    list_for_each (struct tenant_kv_usage, tenant, tenants, link) {
        int n = tenant->n_pages - tenant->cursor.n_visited + (tenant == requester ? n_taken : 0);
        double share = (double)n / tenant->account->weight;
        if (tenant->cursor.n_visited < tenant->n_idle && share > largest_share) {
            largest = tenant;
            largest_share = share;
        }
    }
    if (!largest)
        return NULL;
    struct list *list = &largest->idle[largest->cursor.priority];
    struct list *link = largest->cursor.last ? largest->cursor.last->link.next : list->next;
    for (; link == list; link = list->next)
        list = &largest->idle[++largest->cursor.priority];
    largest->cursor.n_visited++;
    return largest->cursor.last = CONTAINER_OF(link, struct page, link);
}

int eviction_count_protected(const struct list *tenants, const struct tenant_kv_usage *requester,
                             int n_pages)
{
    int64_t weights = requester->account->weight;
    list_for_each (struct tenant_kv_usage, other, tenants, link)
        weights += other == requester ? 0 : other->account->weight;
    int n = 0;
    list_for_each (struct tenant_kv_usage, other, tenants, link) {
        if (other == requester || other->has_excess_demand)
            continue;
        int share = (int)((int64_t)n_pages * other->account->weight / weights);
        int n_over_share = MAX(other->n_pages - share, 0);
        n += MAX(other->n_idle - n_over_share, 0);
    }
    return n;
}
