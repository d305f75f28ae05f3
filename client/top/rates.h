/* What happened between two statuses of one daemon, from the differences of their totals. */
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

/* Of one of the `tenants` of `now`, and of them all. */
struct rates rates_of_tenant(struct period period, const kvc_value *tenant);
struct rates rates_of_all(struct period period);

double rates_steps(struct period period);

/* The share of the period for which the card was busy, or NAN without a card. */
double rates_busy(struct period period);
