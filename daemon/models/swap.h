/* Models that do not fit in memory together take turns. This tells sched/residency.h who wants
 * what. */
#pragma once

#include "daemon/models/models.h"

/*
 * Brings every model's `residency` up to date, and returns the waiting model to load next, or NULL.
 * `elapsed_ns` is the time since the last call.
 */
struct served_model *swap_next(const struct server *server, int64_t elapsed_ns);

/* After swap_next: the resident model that may be unloaded for `next` now; or NULL. */
struct served_model *swap_victim(const struct server *server, const struct served_model *next);
