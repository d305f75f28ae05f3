/* How much work a step may hold, learnt from how long steps take. The caller reads the clock. */
#pragma once

#include "sched/scheduler.h"

enum {
    PACE_STREAMING_MS = 100, /* While someone reads a stream, prompts slow it to about this. */
    PACE_QUIET_MS = 500,     /* Otherwise this bounds the wait of a newcomer or a cancel. */
};

/* A zeroed struct knows nothing yet. */
struct pace {
    double ns_per_work;
};

/* `all` has every model that takes turns with this one. */
double pace_budget(const struct pace *pace, struct scheduler *const *all, int n);

/* After the scheduler's batch took `ns`. */
void pace_observe(struct pace *pace, const struct scheduler *s, int64_t ns);
