#include "libkv/sched/step_budget.h"

#include <math.h>

/* The budget until a prefill has been timed. */
enum { INITIAL_WORK = 64 };

/* Decodes and drafts are memory-bound, so a step needs this much prefill to reveal its cost. */
enum { TIMED_PREFILL_TOKENS_MIN = 3 };

double step_budget_work(const struct step_budget *step_budget, struct scheduler *const *all, int n)
{
    if (step_budget->ns_per_work == 0)
        return INITIAL_WORK;
    double ms = step_budget->multi_tenant ? STEP_MULTI_TENANT_MS : STEP_DEFAULT_MS;
    for (int i = 0; i < n; i++) {
        list_for_each (struct sequence, seq, &all[i]->running, link) {
            if (sequence_n_uncomputed(seq) != 1)
                continue;
            ms = fmin(ms, STEP_STREAMING_MS);
            if (seq->usual_itl_ns)
                ms = fmin(ms, fmax(STEP_ITL_FACTOR * (double)seq->usual_itl_ns / 1e6, STEP_MIN_MS));
        }
    }
    return ms * 1e6 / step_budget->ns_per_work;
}

void step_budget_observe(struct step_budget *step_budget, const struct scheduler *s, int64_t ns)
{
    int n_prefill = s->batch.n_tokens - s->batch.n_seqs - s->n_draft;
    for (int i = 0; n_prefill == 0 && i < s->batch.n_seqs; i++) {
        int64_t *usual = &s->scheduled[i]->usual_itl_ns;
        /* A step with drafts may only lower the estimate, or drafts would raise their budget. */
        if (s->n_draft == 0 || ns < *usual)
            *usual += (ns - *usual) / (*usual ? 8 : 1);
    }
    if (n_prefill < TIMED_PREFILL_TOKENS_MIN)
        return;
    double observed = (double)MAX(ns, 1) / s->work;
    step_budget->ns_per_work =
        step_budget->ns_per_work == 0 ? observed : (step_budget->ns_per_work + observed) / 2;
}
