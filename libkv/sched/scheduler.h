/*
 * The continuous-batching scheduler of one model: decides what each step computes. It belongs to
 * the engine thread, and uses no I/O, lock or clock, so a seeded simulation can test it.
 *
 * There are no separate prefill and decode phases. A sequence has tokens known and tokens computed,
 * and each step spends one budget on the difference. Chunked prefill, prefix cache hits and
 * resuming after a preemption all follow from that.
 *
 * The budget is in "work". A token at position 0 is one unit, and later tokens cost more because of
 * attention. step_cost.h explains this cost model, and step_budget.h sets the budget.
 *
 * Tenants share by weighted fair queuing (fair_queue.c). Within a tenant, sequences are ordered by
 * "rank", which is arrival time plus a delay for low priority. The best (lowest) ranked is admitted
 * first and the worst ranked is preempted first (admission.c). So no sequence starves, provided
 * that it fits in the pool alone.
 */
#pragma once

#include "libkv/sched/fair_queue.h"
#include "libkv/sched/sequence.h"

struct scheduler_config {
    int max_seqs, max_tokens; /* for one step; max_tokens >= max_seqs */
    double attention_span;    /* the position at which attention doubles a token's cost */
    bool speculates;          /* Steps may include draft tokens. See draft.h. */
    int vocab_size;
    struct cache_layout layout; /* Zeroed, it stands for one group of full attention. */
};

/* Measurements that the caller may update at any time. */
struct scheduler_costs {
    double swap_work;         /* the cost of offloading a page and loading it back */
    double ttft_target_work;  /* the first-token target; 0 for plain LRU eviction */
    double decode_fixed_work; /* a decode step's fixed cost; 0 until it is known */
    bool skip_save_wait;      /* Saves are too slow: admit without waiting for them. */
};

/* The caller may read every field, and writes only `costs`. */
struct scheduler {
    struct scheduler_config config;
    struct scheduler_costs costs;
    struct cache *cache;
    struct hash *hash;
    struct list running; /* sequences, best rank first */
    struct fair_queue queues;
    int n_running, n_waiting;
    uint64_t n_steps, n_preemptions;
    bool was_express;        /* The last step was an express step. See scheduler.c. */
    bool waits_for_saves;    /* A sequence waits only for victims that are being saved. */
    double mean_turn_tokens; /* moving average of the uncached prompt tokens in a turn */

    struct batch batch;
    struct sequence **scheduled; /* [batch.n_seqs], in the order of the batch's outputs */
    double budget, work;         /* offered for the whole batch, and spent on it */
    int n_draft;                 /* draft tokens in the batch */
};

void scheduler_init(struct scheduler *s, const struct scheduler_config *config,
                    struct cache *cache);
void scheduler_destroy(struct scheduler *s);

/* The work of computing one token at this position. */
static inline double scheduler_token_work(const struct scheduler *s, int position)
{
    return 1 + position / s->config.attention_span;
}

/* The pages that admission leaves free, so that each running sequence can start another page. */
static inline int scheduler_headroom(const struct scheduler *s)
{
    return s->n_running * s->config.layout.n_groups;
}

/* Returns the tenant's queue, creating it if necessary. */
struct tenant_queue *scheduler_queue(struct scheduler *s, struct account *account);

/* Queues a new or paused sequence. The caller still owns it. */
void scheduler_add(struct scheduler *s, struct sequence *seq);

/* Releases a sequence's pages and leaves it paused. If `ended`, it will not be added again. */
void scheduler_remove(struct scheduler *s, struct sequence *seq, bool ended);

/* Preempts the worst ranked running sequence of the tenant with the most pages for its weight. */
void scheduler_preempt(struct scheduler *s);

/* The best ranked among the running sequences and the next to be admitted; or NULL. */
struct sequence *scheduler_best_ranked(const struct scheduler *s);

/* The next waiting sequence, if pins leave too few pages for it ever to run; otherwise NULL. */
struct sequence *scheduler_unschedulable(struct scheduler *s);

/* How many pages the running sequences and the next waiting sequence need for the next step. */
int scheduler_pages_wanted(struct scheduler *s);

/* Fills `batch`, which may be empty. Decodes and a minimum of prefill may exceed `work`. */
void scheduler_plan(struct scheduler *s, double work);

/*
 * Call after the batch has run. For each scheduled sequence with no uncomputed token left, the
 * caller then appends the sampled token or removes the sequence. See also draft_accept.
 */
void scheduler_advance(struct scheduler *s);
