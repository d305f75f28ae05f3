#include "daemon/models/swap.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"

struct claim {
    const struct tenant *tenant;
    struct served_model *served;
};

void claims_add(struct claims *claims, const struct tenant *tenant, struct served_model *served)
{
    GROW(claims->items, claims->capacity, claims->n + 1);
    claims->items[claims->n++] = (struct claim){tenant, served};
}

static int by_tenant_and_model(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct claim));
}

static void sort_and_deduplicate(struct claims *claims)
{
    struct claim *items = claims->items;
    if (claims->n > 1)
        qsort(items, claims->n, sizeof *items, by_tenant_and_model);
    size_t n_distinct = 0;
    for (size_t i = 0; i < claims->n; i++)
        if (i == 0 || by_tenant_and_model(&items[i], &items[n_distinct - 1]) != 0)
            items[n_distinct++] = items[i];
    claims->n = n_distinct;
}

/* Divides each tenant's weight equally among the models that it claims, so that a tenant gains
 * nothing by using many. */
static void add_weights(struct claims *claims)
{
    sort_and_deduplicate(claims);
    for (size_t first = 0, end = 0; first < claims->n; first = end) {
        const struct tenant *tenant = claims->items[first].tenant;
        while (end < claims->n && claims->items[end].tenant == tenant)
            end++;
        for (size_t i = first; i < end; i++)
            claims->items[i].served->residency.weight +=
                (double)tenant->quota.weight / (double)(end - first);
    }
}

/* The caller frees the array. */
static struct residency **list_residencies(const struct list *models, int *n)
{
    struct residency **all = NULL;
    size_t capacity = 0;
    *n = 0;
    list_for_each (struct served_model, served, models, link) {
        GROW(all, capacity, (size_t)*n + 1);
        all[(*n)++] = &served->residency;
    }
    return all;
}

static struct served_model *served_of(struct residency *residency)
{
    return residency ? CONTAINER_OF(residency, struct served_model, residency) : NULL;
}

bool swap_is_contended(const struct list *models)
{
    list_for_each (struct served_model, served, models, link)
        if (served->is_asleep || !list_empty(&served->memory_waits))
            return true;
    return false;
}

struct served_model *swap_next(const struct list *models, struct claims claims, int64_t elapsed_ns)
{
    list_for_each (struct served_model, served, models, link) {
        struct residency *residency = &served->residency;
        bool is_resident = residency->is_resident = served_is_resident(served);
        /* A blocked model is about to compute its pins, so it counts as having work. */
        residency->weight = is_resident && served->n_blocks > 0;
        residency->is_restoring = is_resident && served->runner->is_restoring;
        residency->restore_ns = is_resident ? served->runner->restore_ns : 0;
    }
    add_weights(&claims);
    free(claims.items);
    int n;
    CLEANUP(freep) struct residency **all = list_residencies(models, &n);
    residency_charge(all, n, elapsed_ns);
    return served_of(residency_next(all, n));
}

struct served_model *swap_victim(const struct list *models, const struct served_model *next)
{
    int n;
    CLEANUP(freep) struct residency **all = list_residencies(models, &n);
    return served_of(residency_victim(all, n, &next->residency, clock_ns()));
}
