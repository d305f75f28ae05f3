/* Starts a private daemon, with the user's configuration and state folder. */
#pragma once

#include "client/lib/kvclient.h"

#include "common/base/error.h"

/* More arguments for kvserved, up to the first NULL. */
struct launch_flags {
    const char *words[2];
};

/* In both functions, a `timeout_ms` of 0 is no limit, and a timeout is -ETIMEDOUT. */

/*
 * Takes the start-up lock for `socket`, so that of several concurrent commands only one starts a
 * daemon. Returns a descriptor, which holds the lock until it is closed.
 */
int launch_lock(const char *socket, int timeout_ms, struct error *error);

/* Connects to the daemon at `socket`, starting it if needed. The caller holds launch_lock. */
int launch_connect(kvc_client *client, const char *socket, struct launch_flags flags,
                   int timeout_ms, struct error *error);
