/* The first half of planning a step: which sequences run, and with which pages. */
#pragma once

#include "libkv/sched/scheduler.h"

/* Allocates pages for the running sequences, then admits waiting sequences. Either may preempt. */
void admission_run(struct scheduler *s);

/* Every change of a sequence's state goes through this, to keep the lists and counts right. */
void admission_set_state(struct scheduler *s, struct sequence *seq, enum sequence_state state);
