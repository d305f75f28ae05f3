/*
 * Decides what each step computes, for one model. No I/O, lock or clock, and no phases: a step
 * spends one budget on the gaps between tokens known and tokens computed, decodes first.
 *
 * Tenants share by weighted tokens computed: of those who want more, the one who has had least goes
 * next. Within a tenant sequences are admitted strictly by rank, and the worst ranked is the one
 * preempted. So nobody starves, provided that they fit the pool alone.
 */
#pragma once

#include "libkv/sched/fair_queue.h"
#include "libkv/sched/sequence.h"

struct scheduler_config {
    int max_seqs, max_tokens; /* in a step; the second is at least the first */
    double attention_span;    /* program_attention_span */
    bool speculates;
};

/* What the owner has measured, in the unit of work. It may change these at any time. */
struct scheduler_costs {
    double swap_work;        /* of moving a page down a tier and back */
    double ttft_target_work; /* what fits in the first-token target; 0 for plain LRU eviction */
    bool skip_save_wait;     /* The tiers are too slow to wait for. */
};

/* Others may read these fields. */
struct scheduler {
    struct scheduler_config config;
    struct scheduler_costs costs;
    struct cache *cache;
    struct hash *hash;
    struct list running; /* in order of rank */
    struct fair_queue queues;
    int n_running, n_waiting;
    uint64_t n_steps, n_preemptions;
    bool was_express;        /* The last step was all for one newcomer. */
    bool waits_for_saves;    /* The first that waits does so only for others' pages to be saved. */
    double mean_turn_tokens; /* the tokens that a conversation's next turn is expected to add */

    struct batch batch;
    struct sequence **scheduled; /* [batch.n_seqs]; the outputs are in the same order */
    double work;                 /* of the batch, in tokens at position 0 */
    int n_draft;                 /* of its tokens */
};

void scheduler_init(struct scheduler *s, const struct scheduler_config *config,
                    struct cache *cache);
void scheduler_destroy(struct scheduler *s);

static inline double scheduler_token_work(const struct scheduler *s, int position)
{
    return 1 + position / s->config.attention_span;
}

struct tenant_queue *scheduler_queue(struct scheduler *s, struct account *account);

/* Queues a new sequence, or a paused one. */
void scheduler_add(struct scheduler *s, struct sequence *seq);

/* Takes a sequence out, in any state, and leaves it paused. `ended` says that it will not return.
 */
void scheduler_remove(struct scheduler *s, struct sequence *seq, bool ended);

/* Sends a running sequence back to the queue: the worst ranked of the tenant with most pages. */
void scheduler_preempt(struct scheduler *s);

/* The waiting sequence that is next to be admitted; or NULL. */
struct sequence *scheduler_next_waiting(const struct scheduler *s);

/* The best ranked of that one and the running; or NULL. */
struct sequence *scheduler_best_ranked(const struct scheduler *s);

/* The next, if pins leave too little of the pool for it ever to run; or NULL. */
struct sequence *scheduler_unschedulable(struct scheduler *s);

/* The pages that the next plan would take if it could. */
int scheduler_pages_wanted(struct scheduler *s);

/* Fills `batch`, which may be empty. Prompts get what is left of `work`, and never nothing. */
void scheduler_plan(struct scheduler *s, double work);

/* After the batch has run. Each planned sequence without a gap now wants a token, or its removal.
 * See draft_confirm for those with a draft. */
void scheduler_advance(struct scheduler *s);
