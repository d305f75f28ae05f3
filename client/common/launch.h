/* Starting a daemon of the user's own, with the user's settings and state folder. */
#pragma once

#include "client/lib/kvclient.h"

#include "common/base/error.h"

/* More arguments for kvserved, up to the first NULL. */
struct launch_flags {
    const char *words[2];
};

/* In both, a `timeout_ms` of 0 is no limit, and a longer wait is -ETIMEDOUT. */

/*
 * Takes the lock of those who would start a daemon at `socket`, so that of many at once one starts
 * the daemon and the rest find it. Returns a descriptor, which holds the lock until it is closed.
 */
int launch_lock(const char *socket, int timeout_ms, struct error *error);

/*
 * Under that lock, connects to the daemon at `socket`, which it starts if there is none.
 */
int launch_connect(kvc_client *client, const char *socket, struct launch_flags flags,
                   int timeout_ms, struct error *error);
