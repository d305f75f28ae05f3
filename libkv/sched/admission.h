/* The scheduler's first half of a plan: who runs, with which pages. */
#pragma once

#include "libkv/sched/scheduler.h"

/* Gives the running the pages that they need, and admits whom it can. Either may preempt. */
void admission_run(struct scheduler *s);

/* The one way in which a sequence changes state. */
void admission_set_state(struct scheduler *s, struct sequence *seq, enum sequence_state state);
