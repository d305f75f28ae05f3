/*
 * Expiry while the daemon runs: cache keys, and page files that nobody holds, go --kv-ttl after
 * their last use. See cache/retention.h; and expirer.h, for the time between daemons.
 *
 * One timer on the calendar's clock is set for the oldest of them, so waiting costs no CPU and
 * counts the time that the machine sleeps. It starts a review, which visits one tenant after
 * another and then expires everyone's files. The first review, and the first after the folder is
 * replaced, also audits each file against its tenant's store.
 */
#pragma once

#include "daemon/request/request.h"

/* Before the engine starts. Gives the tiers their time to live, and their callbacks. */
int expiry_open(struct server *server, struct tiers_config *tiers, struct error *error);

/* Takes over from any expirer, and starts the first review. */
void expiry_start(struct server *server);

/* After the engine and the requests have ended. A daemon that exits when idle leaves an expirer. */
void expiry_close(struct server *server);

void expiry_note_key(struct server *server, struct tenant *tenant, int64_t used_ms);

/* A zeroed struct is not waiting. */
struct expiry_wait {
    struct list link;
    struct request *request;
    request_step *next;
};

/* Ends a step. `next` comes when no review is due or under way, which may be at once. */
void expiry_wait(struct expiry_wait *wait, struct request *request, request_step *next);
void expiry_stop_waiting(struct expiry_wait *wait);
