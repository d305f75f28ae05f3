#include "daemon/models/swap.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "daemon/request/request.h"

/* A tenant has work for a model. */
struct claim {
    const struct tenant *tenant;
    struct served_model *served;
};

struct claims {
    struct claim *items;
    size_t n, capacity;
};

/* A request that waits for its client wants no model. */
static struct served_model *wanted_by(const struct request *request)
{
    struct served_model *served = request->served;
    if (!served || request->wait.need != NEED_WEIGHTS)
        return request->wait.lacks_room;
    if (request->state == REQUEST_RUNNING)
        return request->paused_in_engine || request->cancelled_in_engine ? NULL : served;
    return request->state == REQUEST_AWAY && served_is_resident(served) ? served : NULL;
}

static int by_tenant_and_model(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct claim));
}

/* Each pair once, with a tenant's together. */
static void list_claims(const struct server *server, struct claims *out)
{
    list_for_each (struct request, request, requests_list(server->requests), in_all) {
        struct claim claim = {request->tenant, wanted_by(request)};
        GROW(out->items, out->capacity, out->n + 1);
        out->items[out->n] = claim;
        out->n += claim.served != NULL;
    }
    if (out->n > 1)
        qsort(out->items, out->n, sizeof *out->items, by_tenant_and_model);
    size_t n_distinct = 0;
    for (size_t i = 0; i < out->n; i++)
        if (i == 0 || by_tenant_and_model(&out->items[i], &out->items[n_distinct - 1]) != 0)
            out->items[n_distinct++] = out->items[i];
    out->n = n_distinct;
}

/* A tenant's weight is divided among the models that the tenant has work for. */
static void add_weights(const struct server *server)
{
    struct claims claims = {0};
    list_claims(server, &claims);
    for (size_t first = 0, end = 0; first < claims.n; first = end) {
        const struct tenant *tenant = claims.items[first].tenant;
        while (end < claims.n && claims.items[end].tenant == tenant)
            end++;
        for (size_t i = first; i < end; i++)
            claims.items[i].served->residency.weight +=
                (double)tenant->quota.weight / (double)(end - first);
    }
    free(claims.items);
}

/* The caller frees the array. */
static struct residency **list_residencies(const struct server *server, int *n)
{
    struct residency **all = NULL;
    size_t capacity = 0;
    *n = 0;
    list_for_each (struct served_model, served, models_list(server->models), link) {
        GROW(all, capacity, (size_t)*n + 1);
        all[(*n)++] = &served->residency;
    }
    return all;
}

static struct served_model *served_of(struct residency *residency)
{
    return residency ? CONTAINER_OF(residency, struct served_model, residency) : NULL;
}

struct served_model *swap_next(const struct server *server, int64_t elapsed_ns)
{
    bool any_may_wait = false;
    list_for_each (struct served_model, served, models_list(server->models), link) {
        struct residency *own = &served->residency;
        own->is_resident = served_is_resident(served);
        own->weight = own->is_resident && served->n_holds > 0; /* Its pins are about to be taken. */
        own->is_restoring = own->is_resident && served->runner->is_restoring;
        own->restore_ns = own->is_resident ? served->runner->restore_ns : 0;
        any_may_wait |= served->is_asleep || !list_empty(&served->room_waits);
    }
    if (any_may_wait) /* Otherwise there is no need to go through the requests. */
        add_weights(server);
    int n;
    CLEANUP(freep) struct residency **all = list_residencies(server, &n);
    residency_charge(all, n, elapsed_ns);
    return served_of(residency_next(all, n));
}

struct served_model *swap_victim(const struct server *server, const struct served_model *next)
{
    int n;
    CLEANUP(freep) struct residency **all = list_residencies(server, &n);
    return served_of(residency_victim(all, n, &next->residency, clock_ns()));
}
