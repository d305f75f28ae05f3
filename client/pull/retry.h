/*
 * When to repeat a request that failed in a way that may pass (-EAGAIN).
 *
 * Pauses grow exponentially to a ceiling, until the outage has lasted a minute. A wait that the hub
 * asks for is no outage, and has a larger budget of its own.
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
 * `error` says why the request failed, and `asked_s` is the wait that the answer asked for, or 0.
 * Reports the failure, sleeps and returns true; or adds to `error` why not, and returns false.
 */
bool retry_wait(struct retry *retry, int64_t asked_s, struct progress *progress,
                struct error *error);
