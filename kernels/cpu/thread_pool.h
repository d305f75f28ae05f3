/*
 * A fork-join thread pool with dynamic scheduling. A job is a number of tasks, which the threads
 * claim one at a time. One thread at a time may run jobs.
 *
 * The caller runs tasks too, and then waits for the tasks, not for the threads. So a worker that
 * has been descheduled delays nobody unless it is inside a task.
 */
#pragma once

#include "common/base/error.h"

struct thread_pool;

/* `thread` is below the pool's size. Tasks that run at once have different ones. */
typedef void thread_pool_task(void *context, int index, int thread);

int thread_pool_new(int n_threads, struct thread_pool **out, struct error *error);
void thread_pool_free(struct thread_pool *pool);

int thread_pool_size(const struct thread_pool *pool);

/* The address space that the stacks of a pool of `n_threads` take. */
size_t thread_pool_stack_bytes(int n_threads);

/* Runs tasks 0 to n_tasks - 1, starting them in order, and returns when all are done. */
void thread_pool_run(struct thread_pool *pool, thread_pool_task *task, void *context, int n_tasks);
