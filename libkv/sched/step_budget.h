/*
 * The step budget, which is how much work a step may hold, and the cost model behind it. The caller
 * reads the clock.
 *
 * Large prefill chunks are efficient, but every stream and every new request waits for the step to
 * end. A fixed token budget cannot balance the two, because a token's time varies widely with the
 * model, the hardware and the position. So the budget is a target duration, from the constants
 * below, converted to work by a linear cost model:
 *
 *     work of a token = 1 + position / attention_span
 *     time of a step  = ns_per_work * (work of its tokens)
 *
 * The 1 stands for the matmuls, which cost the same at every position, and the second term for
 * attention. `attention_span` is computed from the model's shape. `ns_per_work` is learnt, as a
 * moving average over the steps that include prefill. A step's fixed cost has no term of its own
 * here, and is absorbed into that average; only draft.c, whose steps are small, accounts for it.
 */
#pragma once

#include "libkv/sched/scheduler.h"

enum {
    STEP_DEFAULT_MS = 500,     /* This bounds how long a new request or a cancel waits. */
    STEP_MULTI_TENANT_MS = 50, /* The default if a new request may be another tenant's. */
    STEP_STREAMING_MS = 100,   /* The limit while any sequence is decoding. */
    STEP_ITL_FACTOR = 3,       /* A further limit, times a decode's usual inter-token latency. */
    STEP_MIN_MS = 10,          /* The floor of that further limit. */
};

struct step_budget {
    bool multi_tenant;
    double ns_per_work; /* 0 until measured */
};

/*
 * The budget for the next step. `all` is every scheduler on the engine thread, since a step of one
 * model delays the streams of the others.
 */
double step_budget_work(const struct step_budget *step_budget, struct scheduler *const *all, int n);

/* Learns from a batch that took `ns`: the time for a unit of work, or the inter-token latency. */
void step_budget_observe(struct step_budget *step_budget, const struct scheduler *s, int64_t ns);
