/*
 * `kvserved --expire`: keeps --kv-ttl in a state folder that has no daemon. It has no socket, model
 * or card. It sleeps until the next thing is due, and exits when nothing is left to expire.
 *
 * Each daemon holds a shared lock on the folder, and an expirer works only with the exclusive one.
 * A daemon that starts touches the folder, which wakes the expirer to find the lock taken and exit.
 */
#pragma once

#include "daemon/config/options.h"

enum { EXPIRER_RETRY_MS = 10 * 60 * 1000 }; /* after a failure */

/* Returns the exit status. */
int expirer_run(const struct options *options);

/* Starts one that outlives this process. */
void expirer_spawn(const char *state_dir, int64_t ttl_ms);

/* For a daemon. Waits for any expirer's work in hand, and returns the lock to keep, or -1. */
int expirer_take_over(const char *state_dir);

/* Sets a timerfd of CLOCK_REALTIME for a Unix time, or for INT64_MAX stops it. */
void expirer_set_timer(int timer, int64_t due_ms);
