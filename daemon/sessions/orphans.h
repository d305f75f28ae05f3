/*
 * Orphans are KV pages that, by the tenant's store, no session, pin or cache key holds. A change to
 * the store collects its orphans, and then tells the engine to erase or release them, so that
 * deleted text leaves the cache too.
 */
#pragma once

#include "daemon/request/request.h"

struct orphans {
    struct keys keys;
    bool are_uncertain; /* The store could not be read, so they are only released, never erased. */
};

/* On WORKER_STORE, after a job that changes nothing else in the store. If `owner_exists`, the job's
 * pages are added to those that `owner` holds. Otherwise those that nobody holds become orphans. */
int orphans_record_job(struct request *request, struct orphans *orphans, int64_t owner,
                       bool owner_exists, struct error *error);

/* store_end, for a transaction that collects orphans. If it fails, nothing has changed, so the
 * orphans become those pages of the request's job that nobody holds. */
int orphans_commit(struct request *request, struct orphans *orphans, struct error *error);

/* Sends the orphans in CACHE_COMMAND_ERASE or CACHE_COMMAND_RELEASE, without waiting. */
void orphans_dispose(const struct request *request, struct orphans *orphans,
                     enum cache_command_kind kind);

/* Ends a step. Erases the orphans from every tier, and waits for that. An `owner` other than 0 also
 * loses its pin, its history and its pages that are not held. */
void orphans_erase(struct request *request, struct orphans *orphans, int64_t owner,
                   request_step *next);
