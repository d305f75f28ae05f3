/* Moves memory between the models that share one budget. */
#pragma once

#include "libkv/sched/scheduler.h"

/*
 * Call before planning a step of `own`, which is one of `all`. Other models give up pages that they
 * are not using; and to the best ranked sequence of all, or to a model that they crowd out,
 * those that they are.
 */
void rebalance_memory(struct scheduler *own, struct scheduler *const *all, int n);
