/*
 * Where a step's fixed cost is large, the latency limits would starve prefill, so the target grows
 * with that cost (target_ms). A wrong estimate would then lengthen every stream's gaps, and the
 * long steps would never reveal the mistake. So the estimate counts only while probes confirm it. A
 * probe is a step with no budget, which therefore has the least prefill allowed. Like BBR's
 * ProbeRTT, it costs a little throughput and no latency, and is made only when its result matters.
 */
#include "libkv/sched/step_budget.h"

#include <math.h>

/* The budget until a prefill has been timed. */
enum { INITIAL_WORK = 64 };

/* A step with less prefill than this is no fair sample of its cost, unless it is a probe. */
enum { TIMED_PREFILL_TOKENS_MIN = 3 };

/* Even if the fixed cost alone breaks every limit, a step may take this many times that cost. */
#define FIXED_FACTOR_MIN 1.25

/* What the sequences of all the models are doing. */
struct demand {
    bool has_prefill, has_decodes;
    double itl_ms; /* the lowest usual inter-token latency; infinite if none is known */
};

static struct demand survey(struct scheduler *const *all, int n)
{
    struct demand demand = {.itl_ms = INFINITY};
    for (int i = 0; i < n; i++) {
        demand.has_prefill |= all[i]->n_waiting > 0;
        list_for_each (struct sequence, seq, &all[i]->running, link) {
            bool decodes = sequence_n_uncomputed(seq) == 1;
            demand.has_prefill |= !decodes;
            demand.has_decodes |= decodes;
            if (decodes && seq->usual_itl_ns)
                demand.itl_ms = fmin(demand.itl_ms, (double)seq->usual_itl_ns / 1e6);
        }
    }
    return demand;
}

/*
 * A step's target duration. The limit from a stream's inter-token latency assumes that a step with
 * prefill has about the fixed cost of a decode, which leaves two thirds of the step for the prompt.
 * If its fixed cost is over twice that, keeping the limit would starve the prompt and spare the
 * stream little, so the fixed cost takes the place of the latency.
 */
static double target_ms(const struct step_budget *step_budget, struct demand demand,
                        double fixed_ms)
{
    double ms = step_budget->multi_tenant ? STEP_MULTI_TENANT_MS : STEP_DEFAULT_MS;
    if (demand.has_decodes) {
        double itl_ms = fmax(demand.itl_ms, (double)STEP_MIN_MS / STEP_ITL_FACTOR);
        ms = fmin(ms, STEP_STREAMING_MS);
        ms = fmin(ms, STEP_ITL_FACTOR * (fixed_ms > 2 * itl_ms ? fixed_ms : itl_ms));
    }
    return fmax(ms, FIXED_FACTOR_MIN * fixed_ms);
}

double step_budget_work(const struct step_budget *step_budget, struct scheduler *const *all, int n)
{
    const struct step_cost *cost = &step_budget->prefill;
    const struct probe *probes = step_budget->probes;
    if (cost->n_recent == 0)
        return INITIAL_WORK;
    struct demand demand = survey(all, n);
    bool has_probes = probes[1].n_steps_left > 0;

    /* A stream's limit holds steps to one size, from which no fixed cost could be learnt. */
    if (!cost->is_fitted && demand.has_prefill && isfinite(demand.itl_ms))
        return has_probes ? 2 * cost->recent[0].work : 0;

    double ms = target_ms(step_budget, demand, 0);
    double fixed_ms = cost->fixed_work * cost->ns_per_work / 1e6;
    if (has_probes) {
        fixed_ms = fmin(fixed_ms, (double)MIN(probes[0].ns, probes[1].ns) / 1e6);
        ms = target_ms(step_budget, demand, fixed_ms);
    } else if (demand.has_prefill && target_ms(step_budget, demand, fixed_ms) > ms) {
        return 0;
    }
    return step_cost_work(cost, ms * 1e6);
}

/* At least 1, because with none nothing would be drafted, and so nothing more would be learnt. */
double step_budget_decode_fixed_work(const struct step_budget *step_budget)
{
    return step_budget->decode.is_fitted ? fmax(step_budget->decode.fixed_work, 1) : 0;
}

static void observe_prefill(struct step_budget *step_budget, const struct scheduler *s, int64_t ns)
{
    struct probe *probes = step_budget->probes;
    step_cost_observe(&step_budget->prefill, s->work, ns);
    for (size_t i = 0; i < ARRAY_SIZE(step_budget->probes); i++)
        probes[i].n_steps_left -= probes[i].n_steps_left > 0;
    if (s->budget == 0 && !s->was_express) {
        probes[1] = probes[0];
        probes[0] = (struct probe){ns, STEP_COST_WINDOW};
    }
}

void step_budget_observe(struct step_budget *step_budget, const struct scheduler *s, int64_t ns)
{
    if (s->batch.n_tokens == 0)
        return;
    int n_prefill = s->batch.n_tokens - s->batch.n_seqs - s->n_draft;
    if (n_prefill >= TIMED_PREFILL_TOKENS_MIN || (n_prefill > 0 && s->budget == 0))
        observe_prefill(step_budget, s, ns);
    if (n_prefill > 0)
        return;
    step_cost_observe(&step_budget->decode, s->work, ns);
    for (int i = 0; i < s->batch.n_seqs; i++) {
        int64_t *usual = &s->scheduled[i]->usual_itl_ns;
        /* A step with drafts may only lower the estimate, or drafts would raise their budget. */
        if (s->n_draft == 0 || ns < *usual)
            *usual += (ns - *usual) / (*usual ? 8 : 1);
    }
}
