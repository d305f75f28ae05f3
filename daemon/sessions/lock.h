/*
 * Locks on the names of a tenant's sessions and pins. Requests that change the same session or pin
 * run one at a time, in order of arrival. All of a tenant's locks are in one FIFO queue, and a lock
 * is granted once no lock before it conflicts with it.
 */
#pragma once

#include "daemon/request/request.h"

/* The first member of its request's state. A zeroed lock is neither held nor waited for. */
struct name_lock {
    /* Set by the owner. The lock owns the names. */
    char *name;       /* NULL until lock_set_name, and meanwhile it conflicts with every name */
    char *other_name; /* a session that the request will create too, or NULL */
    bool is_pin;      /* Pins and sessions have separate name spaces. */
    bool marks_used;  /* The request will make its session the last used. */

    struct list link;
    struct request *request;
    request_step *next;
    bool is_granted;
    bool disk_is_full;
};

/* Ends a step. Once the lock is granted, cached pages leave the disk if it is too full for the
 * store to be changed, and then `next` runs. */
void lock_acquire(struct request *request, request_step *next);

/* Names a lock that was queued without a name, and takes over `name`. */
void lock_set_name(struct name_lock *lock, char *name);

/* Also gives up waiting. Safe to repeat. */
void lock_release(struct name_lock *lock);

/* The session that will be the last used once the queued requests have run, or NULL. */
const char *locks_last_used(const struct tenant *tenant);
