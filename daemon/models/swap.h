/*
 * Models that do not fit in memory together are time-sliced. libkv/sched/residency.h has the
 * policy; this file gives it each model's weight, from the tenants that have work for the model.
 */
#pragma once

#include "daemon/models/served.h"
#include "daemon/tenants/tenant.h"

/* A claim says that a tenant has work for a model. */
struct claims {
    struct claim *items;
    size_t n, capacity;
};

/* Repeats are allowed. */
void claims_add(struct claims *claims, const struct tenant *tenant, struct served_model *served);

/* In these, `models` is a list of struct served_model. */

/* Whether any model is asleep or waits for memory. If none does, swap_next needs no claims. */
bool swap_is_contended(const struct list *models);

/* Updates every model's `residency`, and returns the waiting model to load next, or NULL.
 * `elapsed_ns` is the time since the last call. Frees the claims. */
struct served_model *swap_next(const struct list *models, struct claims claims, int64_t elapsed_ns);

/* Call after swap_next. Returns the resident model that may be unloaded for `next` now, or NULL. */
struct served_model *swap_victim(const struct list *models, const struct served_model *next);
