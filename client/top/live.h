/* Keeps the screen up to date. Keys and signals are obeyed even while the daemon is silent. */
#pragma once

#include "client/common/connect.h"

/* Takes an open screen, and closes it. Returns an exit status, unless a signal ends kvctl. */
int live_run(kvc_client *client, int64_t interval_ms);
