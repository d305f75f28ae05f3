/* How much work a step may hold, learnt from how long steps take. The caller reads the clock. */
#pragma once

#include "libkv/sched/scheduler.h"

enum {
    PACE_QUIET_MS = 500,     /* This bounds the wait of a newcomer or a cancel. */
    PACE_STREAMING_MS = 100, /* While someone reads a stream, prompts slow it to about this, */
    PACE_STRETCH = 3,        /* or to so many times the gaps that it is used to, */
    PACE_LEAST_MS = 10,      /* though nobody minds this. */
    PACE_SHARED_MS = 50,     /* Where a newcomer may be another tenant. */
};

struct pace {
    bool shared;
    double ns_per_work; /* 0 until known */
};

/* `all` has every model that takes turns with this one. */
double pace_budget(const struct pace *pace, struct scheduler *const *all, int n);

/* After the scheduler's batch took `ns`. */
void pace_observe(struct pace *pace, const struct scheduler *s, int64_t ns);
