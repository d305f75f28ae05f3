/* Weighted fair queuing among the tenants of one scheduler. fair_queue.c explains the algorithm. */
#pragma once

#include "libkv/cache/page.h"

/* One tenant's sequences in one scheduler. */
struct tenant_queue {
    struct list link; /* in the fair queue's `active` or `idle` list */
    struct tenant_kv_usage *tenant;
    struct list waiting; /* sequences, best rank first */
    int n_running, n_waiting;
    double virtual_time;   /* tokens charged to the tenant, divided by its weight */
    double virtual_finish; /* the virtual time once its running prefills are done */
    uint64_t n_preemptions;
    bool backlogged; /* After the last step it had a waiting sequence or uncomputed tokens. */
    bool skipped;    /* The current round of admission passes over this queue. */
};

/* Owns its tenant queues, which live until fair_queue_destroy. */
struct fair_queue {
    struct list active;         /* queues with a running or waiting sequence */
    struct list idle;           /* the other queues */
    double system_virtual_time; /* never falls; see fair_queue_advance */
};

static inline double tenant_queue_weight(const struct tenant_queue *queue)
{
    return queue->tenant->account->weight;
}

void fair_queue_init(struct fair_queue *queues);
void fair_queue_destroy(struct fair_queue *queues);

/* Returns the tenant's queue, creating it if necessary. */
struct tenant_queue *fair_queue_get(struct fair_queue *queues, struct tenant_kv_usage *tenant);

/* Adds to a queue's counts of sequences, and moves it between `active` and `idle` to match. */
void fair_queue_add_counts(struct fair_queue *queues, struct tenant_queue *queue, int n_running,
                           int n_waiting);

/* The queue to admit from next: the earliest virtual finish. NULL if no sequence is waiting. */
struct tenant_queue *fair_queue_next(const struct fair_queue *queues, bool include_skipped);

/* Estimates how many sequences will be admitted before number `index` of `queue->waiting`. */
int fair_queue_count_ahead(const struct fair_queue *queues, const struct tenant_queue *queue,
                           int index);

/* Sorts `active` by virtual time, lowest first. */
void fair_queue_sort(struct fair_queue *queues);

/* Call after each step, with `backlogged` set: cancels the credit of tenants without a backlog. */
void fair_queue_advance(struct fair_queue *queues);
