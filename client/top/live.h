/* The event loop of `kvctl top`. Keys and signals work even while the daemon is silent. */
#pragma once

#include "client/common/connect.h"

/* Needs an open screen, and closes it. Returns an exit status, unless a signal kills kvctl. */
int live_run(kvc_client *client, int64_t interval_ms);
