/* Rates computed from the counters in two `status` results of one daemon. */
#pragma once

#include "client/lib/kvclient.h"

/* Without `before`, the period is the daemon's whole life. */
struct period {
    const kvc_value *before, *now;
};

/* Tokens a second; and the share of prompt tokens that were cached, or NAN if there were none. */
struct rates {
    double prompt, output, hits;
};

int64_t rates_period_ms(struct period period);

/* The rates of one entry in the `tenants` of `now`, and of all tenants together. */
struct rates rates_of_tenant(struct period period, const kvc_value *tenant);
struct rates rates_of_all(struct period period);

double rates_steps(struct period period);

/* The fraction of the period for which the GPU was busy, or NAN without a GPU. */
double rates_busy(struct period period);
