/* Internal requests of session_pin, cache_pin and cache_unpin, for pins that are in the store. */
#pragma once

#include "daemon/request/request.h"

/* Pins the session's pages again, if the session is still pinned when its lock is granted. */
void session_pin_restore(struct daemon *daemon, struct tenant *tenant, const char *name);

/* Pins the prefix's pages again. The users of `blocked`, which may be NULL, wait until the prefix
 * has been published. */
void cache_pin_restore(struct daemon *daemon, struct tenant *tenant, const char *name,
                       struct served_model *blocked);

/* Removes the prefix's pin, unless it has been renewed by the time that its lock is granted. */
void cache_unpin_expired(struct daemon *daemon, struct tenant *tenant, const char *name);
