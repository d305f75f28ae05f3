/*
 * A learnt model of how long a step takes. The caller reads the clock.
 *
 *     work of a token = 1 + position / attention_span
 *     time of a step  = ns_per_work * (fixed_work + work of its tokens)
 *
 * The 1 stands for the matmuls, which cost the same at every position, and the second term for
 * attention. `attention_span` is computed from the model's shape. The fixed term is what a step
 * costs however small it is: reading the weights, and launching kernels or waking threads.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { STEP_COST_WINDOW = 32 };

/* A zeroed struct has seen no step. */
struct step_cost {
    double ns_per_work; /* 0 until a step has been timed */
    double fixed_work;  /* 0 until `is_fitted` */
    bool is_fitted;     /* Steps of different enough sizes have been timed. */
    double peak_rate;   /* the most work per nanosecond that any step has done */

    struct step_sample {
        double work, ns;
    } recent[STEP_COST_WINDOW]; /* latest first */
    int n_recent;
};

void step_cost_observe(struct step_cost *cost, double work, int64_t ns);

/* The work that fits in a step of `ns`. It is 0 if no work fits, or no step has been timed. */
double step_cost_work(const struct step_cost *cost, double ns);
