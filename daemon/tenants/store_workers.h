/*
 * The thread pool behind WORKER_STORE. Each tenant's tasks run one at a time and in order, and
 * tenants are served round-robin. The pool starts with one thread, and adds another whenever all
 * are busy with slow tasks while a tenant waits. So a large fork, import, removal or load delays
 * only its own tenant.
 *
 * All of these functions are for the event loop.
 */
#pragma once

#include "daemon/core/daemon.h"

/* One tenant's tasks. */
struct store_queue {
    struct list link; /* among the queues that wait for a thread */
    struct list tasks;
    bool is_running;
};

void store_queue_init(struct store_queue *queue);

/* The pool's first thread is daemon->workers[WORKER_STORE]. */
struct store_workers *store_workers_new(struct daemon *daemon);

/* Waits for the running tasks. Queued tasks are neither run nor finished. Accepts NULL. */
void store_workers_stop(struct store_workers *workers);

/* Call after the `finish` of the tasks that were running. Accepts NULL. */
void store_workers_free(struct store_workers *workers);

void store_workers_add(struct store_workers *workers, struct store_queue *queue, struct task *task);
