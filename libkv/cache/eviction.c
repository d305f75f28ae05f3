#include "libkv/cache/eviction.h"

#include "common/base/macros.h"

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
        int n_over = other->n_pages - (int)((int64_t)n_pages * other->account->weight / weights);
        n += other == requester || other->is_queueing ? 0 : MAX(other->n_idle - MAX(n_over, 0), 0);
    }
    return n;
}
