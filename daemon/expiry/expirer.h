/*
 * `kvserved --expire`: the expirer enforces --kv-ttl in a state folder that has no daemon. It uses
 * no socket, model or GPU. It sleeps until the next item is due, and exits when nothing is left to
 * expire.
 *
 * Each daemon holds a shared lock on the folder, and an expirer works only with the exclusive one.
 * A daemon that starts touches the folder, which wakes the expirer to find the lock taken and exit.
 */
#pragma once

#include "daemon/config/options.h"

enum { EXPIRER_RETRY_MS = 10 * 60 * 1000 }; /* after a failure */

/* Returns the exit status. */
int expirer_run(const struct options *options);

/* Starts an expirer that outlives this process. */
void expirer_spawn(const char *state_dir, int64_t ttl_ms);

/* For a daemon. Waits for an expirer's current pass, and makes it exit. Returns the descriptor that
 * holds the folder's lock, or -1. */
int expirer_take_over(const char *state_dir);

/* Sets a CLOCK_REALTIME timerfd to a Unix time. INT64_MAX stops the timer. */
void expirer_set_timer(int timer, int64_t due_ms);
