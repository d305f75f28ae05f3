/* How much work a step may hold, learnt from how long steps take. The caller reads the clock. */
#pragma once

#include "libkv/sched/scheduler.h"

enum {
    STEP_DEFAULT_MS = 500,     /* This bounds the wait of a newcomer or a cancel. */
    STEP_STREAMING_MS = 100,   /* While someone reads a stream, prompts slow it to about this, */
    STEP_ITL_FACTOR = 3,       /* or to so many times the gaps that it is used to, */
    STEP_MIN_MS = 10,          /* though nobody minds this. */
    STEP_MULTI_TENANT_MS = 50, /* Where a newcomer may be another tenant. */
};

struct step_budget {
    bool multi_tenant;
    double ns_per_work; /* 0 until known */
};

/* `all` has every model that takes turns with this one. */
double step_budget_work(const struct step_budget *step_budget, struct scheduler *const *all, int n);

/* After the scheduler's batch took `ns`. */
void step_budget_observe(struct step_budget *step_budget, const struct scheduler *s, int64_t ns);
