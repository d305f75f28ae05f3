/* Errands, on the engine thread: each does its part in the pools, and then its part on the mover.
 */
#pragma once

#include "engine/engine.h"

struct errand_place {
    struct runner_commons *commons;
    struct runner *const *runners;
    int n_runners;
    struct list *events; /* for the answer, now or later */
};

void errand_start(const struct errand *errand, const struct errand_place *place);
