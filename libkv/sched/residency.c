#include "libkv/sched/residency.h"

#include <math.h>

#include "common/base/clock.h"
#include "common/base/macros.h"

/* A turn lasts TURN_PER_LOAD times what loading and restoring took, and at least TURN_MS_MIN. */
enum { TURN_MS_MIN = 1000, TURN_PER_LOAD = 2 };

/* During its turn, an idle model waits at most this long for a client's next request. */
enum { ANTICIPATION_MS_MAX = 200 };

/*
 * A model that has just got work is raised to the lowest virtual time among the models that had
 * work already, or else to the highest of all, so that idling earns no credit.
 */
static void update_backlogged(struct residency *const *models, int n)
{
    double lowest = INFINITY, highest = 0;
    for (int i = 0; i < n; i++) {
        if (models[i]->was_backlogged && models[i]->weight > 0)
            lowest = fmin(lowest, models[i]->virtual_ns);
        highest = fmax(highest, models[i]->virtual_ns);
    }
    for (int i = 0; i < n; i++) {
        if (!models[i]->was_backlogged && models[i]->weight > 0)
            models[i]->virtual_ns = fmax(models[i]->virtual_ns, fmin(lowest, highest));
        models[i]->was_backlogged = models[i]->weight > 0;
    }
}

void residency_charge(struct residency *const *models, int n, int64_t elapsed_ns)
{
    bool was_contended = false;
    for (int i = 0; i < n; i++)
        was_contended |= models[i]->was_backlogged && residency_is_waiting(models[i]);
    for (int i = 0; was_contended && i < n; i++)
        if (models[i]->is_resident && models[i]->weight > 0)
            models[i]->virtual_ns += (double)elapsed_ns / models[i]->weight;
    update_backlogged(models, n);
}

/* The virtual time after one more turn. Of two models that are level, the heavier goes first. */
static double virtual_finish(const struct residency *model)
{
    return model->virtual_ns + (double)(TURN_MS_MIN * NS_PER_MS) / model->weight;
}

struct residency *residency_next(struct residency *const *models, int n)
{
    struct residency *next = NULL;
    for (int i = 0; i < n; i++)
        if (residency_is_waiting(models[i]) &&
            (!next || virtual_finish(models[i]) < virtual_finish(next)))
            next = models[i];
    return next;
}

static bool turn_is_over(const struct residency *model, int64_t now_ns)
{
    int64_t turn_ns =
        MAX(TURN_MS_MIN * NS_PER_MS, TURN_PER_LOAD * (model->load_ns + model->restore_ns));
    return !model->is_restoring && now_ns - model->resident_ns >= model->restore_ns + turn_ns;
}

/* Whether the waiting model `next` may take the memory of the resident `model` now. */
static bool may_replace(const struct residency *next, const struct residency *model, int64_t now_ns)
{
    if (model->weight > 0)
        return turn_is_over(model, now_ns) && next->virtual_ns <= model->virtual_ns;
    return turn_is_over(model, now_ns) ||
           now_ns - model->used_ns >= MIN(model->load_ns, ANTICIPATION_MS_MAX * NS_PER_MS);
}

/* Idle models go first, least recently used first; then busy models, highest virtual time first. */
static bool evicts_before(const struct residency *a, const struct residency *b)
{
    if ((a->weight > 0) != (b->weight > 0))
        return b->weight > 0;
    return a->weight > 0 ? a->virtual_ns > b->virtual_ns : a->used_ns < b->used_ns;
}

struct residency *residency_victim(struct residency *const *models, int n,
                                   const struct residency *next, int64_t now_ns)
{
    struct residency *victim = NULL;
    for (int i = 0; i < n; i++)
        if (models[i]->is_resident &&
            (models[i]->weight == 0 || may_replace(next, models[i], now_ns)) &&
            (!victim || evicts_before(models[i], victim)))
            victim = models[i];
    return victim && may_replace(next, victim, now_ns) ? victim : NULL;
}
