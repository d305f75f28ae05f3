/* What one tenant has in the engine, summed over all models. */
#pragma once

#include "daemon/models/models.h"

struct tenant_load {
    int n_running, n_waiting;
    uint64_t bytes[N_TIERS];
};

struct tenant_load tenant_load(const struct daemon *daemon, const struct tenant *tenant);
