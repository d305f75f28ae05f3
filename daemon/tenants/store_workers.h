/*
 * The threads of LANE_STORE. Each tenant's tasks run one at a time and in order, and tenants take
 * turns. When every thread is held by a slow task while other tenants wait, another thread starts.
 * So one tenant's large fork, import, removal or load holds up only that tenant.
 *
 * All of these calls are for the event loop.
 */
#pragma once

#include "common/base/worker.h"

struct server;

/* A tenant's part. */
struct store_queue {
    struct list link; /* among the queues that wait for a thread */
    struct list tasks;
    bool is_running;
};

void store_queue_init(struct store_queue *queue);

/* Its first thread is the server's worker for LANE_STORE. */
struct store_workers *store_workers_new(struct server *server);

/* Waits for the running tasks. The others never run, and are never finished. NULL is allowed. */
void store_workers_stop(struct store_workers *workers);

/* After the running tasks have been finished. */
void store_workers_free(struct store_workers *workers);

void store_workers_add(struct store_workers *workers, struct store_queue *queue, struct task *task);
