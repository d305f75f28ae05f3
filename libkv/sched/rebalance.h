/* Moves KV memory between the pools of the models that share one budget. */
#pragma once

#include "libkv/sched/scheduler.h"

/*
 * Call before planning a step of `own`, which is one of `all`. Other models give up the free and
 * idle pages that `own` needs. Their running sequences are preempted too, if `own` has the best
 * ranked sequence of all the models, or if `own` can run nothing while another model has far more
 * memory than `own` needs.
 */
void rebalance_memory(struct scheduler *own, struct scheduler *const *all, int n);
