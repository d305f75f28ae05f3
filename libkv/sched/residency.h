/*
 * Decides which models have their weights in memory, when not all that are wanted fit together.
 * No I/O, lock or clock.
 *
 * This is weighted fair queuing over time in memory. A model's virtual time is the time that it has
 * been resident and busy while another model waited, divided by its weight. The waiting model that
 * is furthest behind goes next. It replaces a busy model only if that model has had at least as
 * much, and has had a turn that was worth its load.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct residency {
    /* The owner sets these before each call. */
    double weight; /* of the tenants who have work for the model; 0 if none has */
    bool is_resident;
    bool is_restoring;   /* Its preempted requests are still getting their KV pages back. */
    int64_t resident_ns; /* when it was loaded */
    int64_t load_ns;     /* how long that took, */
    int64_t restore_ns;  /* and how long the restoring took afterwards */
    int64_t used_ns;     /* when a request last ended */

    double virtual_ns; /* It starts at 0. */
    bool was_backlogged;
};

static inline bool residency_is_waiting(const struct residency *model)
{
    return model->weight > 0 && !model->is_resident;
}

/* Charges the busy resident models for `elapsed_ns`, if any other model was waiting. */
void residency_charge(struct residency *const *models, int n, int64_t elapsed_ns);

/* The waiting model to load next; or NULL. */
struct residency *residency_next(struct residency *const *models, int n);

/* The resident model that `next` may replace now; or NULL. */
struct residency *residency_victim(struct residency *const *models, int n,
                                   const struct residency *next, int64_t now_ns);
