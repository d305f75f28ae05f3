/*
 * Expiry while the daemon runs. Cache keys, and page files that nobody holds, are removed --kv-ttl
 * after their last use; see libkv/cache/retention.h. expirer.h covers the time between daemons.
 *
 * One wall-clock timer is set for the oldest item, so waiting costs no CPU and includes the time
 * that the machine sleeps. The timer starts a sweep, which expires each tenant's keys in turn and
 * then all page files. The first sweep, and the first after the state folder is replaced, also
 * audits each held file against its tenant's store.
 */
#pragma once

#include "daemon/request/request.h"

/* Call before the engine starts. Sets the time to live and the callbacks in `tiers`. */
int expiry_open(struct daemon *daemon, struct tiers_config *tiers, struct error *error);

/* Takes over from any expirer, and starts the first sweep. */
void expiry_start(struct daemon *daemon);

/* Call after the engine and the requests have ended. With `may_leave_expirer`, this starts an
 * expirer if anything is left to expire. */
void expiry_close(struct daemon *daemon, bool may_leave_expirer);

/* Makes sure that a sweep runs once a cache key last used at `used_ms` has expired. */
void expiry_note_key(struct daemon *daemon, struct tenant *tenant, int64_t used_ms);

/* A zeroed struct is not waiting. */
struct expiry_wait {
    struct list link;
    struct request *request;
    request_step *next;
};

/* Ends a step. `next` comes when no sweep is due or under way, which may be at once. */
void expiry_wait(struct expiry_wait *wait, struct request *request, request_step *next);
void expiry_stop_waiting(struct expiry_wait *wait);
