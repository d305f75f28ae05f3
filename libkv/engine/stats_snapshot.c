#include "libkv/engine/stats_snapshot.h"

#include "common/base/alloc.h"

void stats_snapshot_init(struct stats_snapshot *snapshot)
{
    *snapshot = (struct stats_snapshot){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void stats_snapshot_destroy(struct stats_snapshot *snapshot)
{
    pthread_mutex_destroy(&snapshot->lock);
    free(snapshot->rows);
}

static void add(struct stats_snapshot *snapshot, struct stats_row row)
{
    GROW(snapshot->rows, snapshot->capacity, snapshot->n_rows + 1);
    snapshot->rows[snapshot->n_rows++] = row;
}

/* One tenant's view of a runner, in which other tenants' pages count as free. */
static struct runner_status tenant_status(const struct tenant_queue *queue, int n_pages)
{
    const struct tenant_kv_usage *tenant = queue->tenant;
    return (struct runner_status){
        .n_running = queue->n_running,
        .n_waiting = queue->n_waiting,
        .n_preemptions = queue->n_preemptions,
        .pages = {.pages = n_pages,
                  .free = n_pages - tenant->n_pages,
                  .cached = tenant->n_by_state[PAGE_CACHED],
                  .pinned = tenant->n_by_state[PAGE_PINNED],
                  .active = tenant->n_by_state[PAGE_ACTIVE],
                  .committed = tenant->n_pages},
    };
}

void stats_snapshot_update(struct stats_snapshot *snapshot, struct runner *const *runners,
                           int n_runners, const struct engine_status *totals,
                           uint64_t n_cache_commands)
{
    pthread_mutex_lock(&snapshot->lock);
    snapshot->totals = *totals;
    snapshot->n_cache_commands = n_cache_commands;
    snapshot->n_rows = 0;
    for (int i = 0; i < n_runners; i++) {
        const struct scheduler *s = &runners[i]->scheduler;
        const struct list *lists[] = {&s->queues.active, &s->queues.idle};
        add(snapshot, (struct stats_row){runners[i],
                                         NULL,
                                         {s->n_running, s->n_waiting, s->n_preemptions,
                                          cache_count(s->cache), cache_has_pins(s->cache)}});
        for (int j = 0; j < 2; j++)
            list_for_each (struct tenant_queue, queue, lists[j], link)
                add(snapshot, (struct stats_row){runners[i], queue->tenant->account,
                                                 tenant_status(queue, runners[i]->info.n_pages)});
        snapshot->totals.n_evictions += cache_evictions(s->cache);
        snapshot->totals.n_preemptions += s->n_preemptions;
    }
    pthread_mutex_unlock(&snapshot->lock);
}

struct engine_status stats_snapshot_totals(struct stats_snapshot *snapshot,
                                           uint64_t *n_cache_commands)
{
    pthread_mutex_lock(&snapshot->lock);
    struct engine_status totals = snapshot->totals;
    *n_cache_commands = snapshot->n_cache_commands;
    pthread_mutex_unlock(&snapshot->lock);
    return totals;
}

struct runner_status stats_snapshot_runner(struct stats_snapshot *snapshot,
                                           const struct runner *runner,
                                           const struct account *account)
{
    /* Without a row, the runner or the tenant has done nothing yet. */
    struct runner_status status = {.pages = {runner->info.n_pages, .free = runner->info.n_pages}};
    pthread_mutex_lock(&snapshot->lock);
    for (size_t i = 0; i < snapshot->n_rows; i++)
        if (snapshot->rows[i].runner == runner && snapshot->rows[i].account == account)
            status = snapshot->rows[i].status;
    pthread_mutex_unlock(&snapshot->lock);
    return status;
}
