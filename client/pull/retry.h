/*
 * The retry policy for transient failures (-EAGAIN).
 *
 * It uses capped exponential back-off, and gives up once an outage has lasted a minute. A wait that
 * the hub asks for, by Retry-After or RateLimit, is not an outage and has its own larger budget.
 */
#pragma once

#include "client/pull/progress.h"
#include "common/base/error.h"

/* One run of failures. Zero it to start, and again after progress. */
struct retry {
    int n_failures;          /* in the current outage */
    int64_t outage_start_ns; /* when the first of those failures was seen */
    int64_t asked_total_s;   /* the waits that the hub has asked for */
};

/*
 * `error` is why the request failed, and `asked_s` is the wait that the response asked for, or 0.
 * Either reports the failure, sleeps and returns true, or extends `error` and returns false.
 */
bool retry_wait(struct retry *retry, int64_t asked_s, struct progress *progress,
                struct error *error);
