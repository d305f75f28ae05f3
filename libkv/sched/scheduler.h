/*
 * Decides what each step computes, for one model. No I/O, lock or clock, and no phases: a step
 * spends one budget on the gaps between tokens known and tokens computed, decodes first.
 *
 * Nobody starves. Sequences are admitted strictly by rank, the worst ranked is the one preempted,
 * and the best ranked always advances, provided that it fits the pool alone and that no page of its
 * own, or in its way, is still moving.
 */
#pragma once

#include "sched/sequence.h"

struct scheduler_config {
    int max_seqs, max_tokens; /* in a step; the second is at least the first */
    double attention_span;    /* program_attention_span */
};

/* What the owner has measured, in the unit of work. It may change these at any time. */
struct scheduler_costs {
    double swap;    /* of moving a page down a tier and back */
    double target;  /* what fits in the first-token target; 0 for plain LRU eviction */
    bool impatient; /* The tiers are too slow to wait for. */
};

/* Others may read these fields. The lists are in order of rank. */
struct scheduler {
    struct scheduler_config config;
    struct scheduler_costs costs;
    struct cache *cache;
    struct hash *hash;
    struct list running, waiting;
    int n_running, n_waiting;
    uint64_t n_steps, n_preemptions;
    bool stalled;       /* The first that waits does so only for others' pages to be saved. */
    double next_prompt; /* the tokens that a conversation's next turn is expected to add */

    struct batch batch;
    struct sequence **planned; /* [batch.n_seqs]; the outputs are in the same order */
    double work;               /* of the batch, in tokens at position 0 */
};

void scheduler_init(struct scheduler *s, const struct scheduler_config *config,
                    struct cache *cache);
void scheduler_destroy(struct scheduler *s);

/* Queues a new sequence, or a paused one. */
void scheduler_add(struct scheduler *s, struct sequence *seq);

/* Takes a sequence out, in any state, and leaves it paused. `ended` says that it will not return.
 */
void scheduler_remove(struct scheduler *s, struct sequence *seq, bool ended);

/* Sends the worst ranked running sequence back to the queue. */
void scheduler_preempt(struct scheduler *s);

/* The best ranked sequence, running or waiting; or NULL. */
struct sequence *scheduler_first(const struct scheduler *s);

/* The first that waits, if pins leave too little of the pool for it ever to run; or NULL. */
struct sequence *scheduler_misfit(struct scheduler *s);

/* The pages that the next plan would take if it could. */
int scheduler_demand(struct scheduler *s);

/* Fills `batch`, which may be empty. Prompts get what is left of `work`, and never less than a
 * page. */
void scheduler_plan(struct scheduler *s, double work);

/* After the batch has run. Each planned sequence without a gap now wants a token, or its removal.
 */
void scheduler_advance(struct scheduler *s);
