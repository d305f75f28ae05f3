#include "sched/pace.h"

enum { FIRST_BUDGET = 64 };

double pace_budget(const struct pace *pace, struct scheduler *const *all, int n)
{
    if (pace->ns_per_work == 0)
        return FIRST_BUDGET;
    bool streaming = false;
    for (int i = 0; i < n; i++)
        list_for_each (struct sequence, seq, &all[i]->running, link)
            streaming |= sequence_gap(seq) == 1;
    return (streaming ? PACE_STREAMING_MS : PACE_QUIET_MS) * 1e6 / pace->ns_per_work;
}

void pace_observe(struct pace *pace, const struct scheduler *s, int64_t ns)
{
    /* Decodes wait on memory, and say little about what one more token of a prompt costs. */
    if (s->batch.n_tokens - s->batch.n_seqs < PAGE_TOKENS / 2)
        return;
    double seen = (double)MAX(ns, 1) / s->work;
    pace->ns_per_work = pace->ns_per_work == 0 ? seen : (pace->ns_per_work + seen) / 2;
}
