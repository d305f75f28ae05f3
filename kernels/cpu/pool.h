/*
 * Persistent threads that share out numbered tasks.
 *
 * The caller works too, and waits for the tasks, not for the threads: one that the kernel has put
 * aside holds nobody up unless it is inside a task. Waiting spins briefly, then sleeps.
 */
#pragma once

#include "common/base/error.h"

struct pool;

/* `thread` is below the pool's size, and no two tasks run at once with the same. */
typedef void pool_task(void *context, int index, int thread);

int pool_new(int n_threads, struct pool **out, struct error *error);
void pool_free(struct pool *pool);

int pool_size(const struct pool *pool);

/* The address space that the stacks of a pool of `n_threads` take. */
size_t pool_stack_bytes(int n_threads);

/* Runs tasks 0 to n_tasks - 1, starting them in order, and returns when all are done. */
void pool_run(struct pool *pool, pool_task *task, void *context, int n_tasks);
