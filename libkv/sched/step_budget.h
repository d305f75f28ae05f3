/*
 * The step budget, which is how much work a step may hold. The caller reads the clock.
 *
 * Large prefill chunks are efficient, but every stream and every new request waits for the step to
 * end. A fixed token budget cannot balance the two, because a token's time varies widely with the
 * model, the hardware and the position. So the budget is a target duration, from the constants
 * below, converted to work by a learnt cost model (step_cost.h).
 */
#pragma once

#include "libkv/sched/scheduler.h"
#include "libkv/sched/step_cost.h"

enum {
    STEP_DEFAULT_MS = 500,     /* This bounds how long a new request or a cancel waits. */
    STEP_MULTI_TENANT_MS = 50, /* The default if a new request may be another tenant's. */
    STEP_STREAMING_MS = 100,   /* The limit while any sequence is decoding. */
    STEP_ITL_FACTOR = 3,       /* A further limit, times a decode's usual inter-token latency. */
    STEP_MIN_MS = 10,          /* The floor of that further limit. */
};

struct step_budget {
    bool multi_tenant;

    /* Steps without prefill have a model of their own: they run other kernels, or a CUDA graph. */
    struct step_cost prefill, decode;

    /* The latest probes (step_budget.c), latest first. */
    struct probe {
        int64_t ns;
        int n_steps_left; /* prefill steps until it is too old */
    } probes[2];
};

/*
 * The budget for the next step. `all` is every scheduler on the engine thread, since a step of one
 * model delays the streams of the others.
 */
double step_budget_work(const struct step_budget *step_budget, struct scheduler *const *all, int n);

/* For `scheduler_costs.decode_fixed_work`. */
double step_budget_decode_fixed_work(const struct step_budget *step_budget);

/* Learns from a batch that took `ns`: the cost of a step, and its streams' inter-token latency. */
void step_budget_observe(struct step_budget *step_budget, const struct scheduler *s, int64_t ns);
