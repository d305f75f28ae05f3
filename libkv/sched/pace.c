#include "libkv/sched/pace.h"

#include <math.h>

enum { FIRST_BUDGET = 64 };

double pace_budget(const struct pace *pace, struct scheduler *const *all, int n)
{
    if (pace->ns_per_work == 0)
        return FIRST_BUDGET;
    double ms = pace->shared ? PACE_SHARED_MS : PACE_QUIET_MS;
    for (int i = 0; i < n; i++) {
        list_for_each (struct sequence, seq, &all[i]->running, link) {
            if (sequence_gap(seq) != 1)
                continue;
            ms = fmin(ms, PACE_STREAMING_MS);
            if (seq->usual_gap_ns)
                ms = fmin(ms, fmax(PACE_STRETCH * (double)seq->usual_gap_ns / 1e6, PACE_LEAST_MS));
        }
    }
    return ms * 1e6 / pace->ns_per_work;
}

void pace_observe(struct pace *pace, const struct scheduler *s, int64_t ns)
{
    int n_beyond_decodes = s->batch.n_tokens - s->batch.n_seqs - s->n_draft;
    for (int i = 0; n_beyond_decodes == 0 && i < s->batch.n_seqs; i++) {
        int64_t *usual = &s->planned[i]->usual_gap_ns;
        if (s->n_draft == 0 || ns < *usual) /* Or drafts would raise their own bound. */
            *usual += (ns - *usual) / (*usual ? 8 : 1);
    }
    /* Decodes and drafts wait on memory, and say little about what a token of a prompt costs. */
    if (n_beyond_decodes < 3)
        return;
    double seen = (double)MAX(ns, 1) / s->work;
    pace->ns_per_work = pace->ns_per_work == 0 ? seen : (pace->ns_per_work + seen) / 2;
}
