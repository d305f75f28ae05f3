/*
 * Model residency: decides which models have their weights in memory, when the models that have
 * work do not fit together. No I/O, lock or clock.
 *
 * This is weighted fair queuing over time in memory. A model's virtual time is the time that it has
 * been resident and busy while another model waited, divided by its weight. The waiting model with
 * the earliest virtual finish time is loaded next.
 *
 * Loading is slow, so switching on demand, as LRU does, would thrash. A busy model is replaced only
 * after a minimum turn, which is long enough to keep switching to a third of the time, and only
 * by a model whose virtual time is no higher. Idle models are replaced first, but during its turn
 * an idle model is kept for a moment, since a client often sends its next request at once.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct residency {
    /* The caller sets these before each call. */
    double weight; /* from the tenants that have work for the model; 0 if none has */
    bool is_resident;
    bool is_restoring;   /* Its preempted requests are still getting their KV pages back. */
    int64_t resident_ns; /* when it was loaded */
    int64_t load_ns;     /* how long loading took */
    int64_t restore_ns;  /* how long restoring the KV pages took after that */
    int64_t used_ns;     /* when a request last ended */

    /* Private to residency.c; they start at zero. */
    double virtual_ns;
    bool was_backlogged; /* It had work at the last residency_charge. */
};

static inline bool residency_is_waiting(const struct residency *model)
{
    return model->weight > 0 && !model->is_resident;
}

/* Charges `elapsed_ns` to each busy resident model, if any other model was waiting. */
void residency_charge(struct residency *const *models, int n, int64_t elapsed_ns);

/* The waiting model to load next; or NULL. */
struct residency *residency_next(struct residency *const *models, int n);

/* The resident model that `next` may replace now; or NULL. */
struct residency *residency_victim(struct residency *const *models, int n,
                                   const struct residency *next, int64_t now_ns);
