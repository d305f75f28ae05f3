/* The scheduler's first half of a plan: who runs, with which pages. */
#pragma once

#include "libkv/sched/scheduler.h"

/* Gives the running the pages that they need, and admits whom it can. Either may preempt. */
void admit_sequences(struct scheduler *s);

/* The one way in which a sequence changes state. */
void admit_move(struct scheduler *s, struct sequence *seq, enum sequence_state state);
