/*
 * A job is two atomic counters. Threads claim tasks by decrementing `unclaimed`, and the caller
 * waits for `unfinished` to reach zero. A step has hundreds of jobs, each of microseconds, so a
 * waiting thread spins for SPIN_NS before it sleeps on a futex, and nobody makes a system call
 * unless there is a sleeper.
 */
#include "kernels/cpu/thread_pool.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"

/* Longer than the gaps within and between steps; short enough to be no load when idle. */
enum { SPIN_NS = 200 * 1000, SPINS_PER_CLOCK_READ = 64 };

enum { STOPPING = -1 };

/* A number that threads wait on, with a cache line to itself. */
struct counter {
    atomic_int value, n_sleepers;
    char padding[64];
};

struct worker {
    struct thread_pool *pool;
    pthread_t thread;
};

struct thread_pool {
    /*
     * The job. It cannot change while a task is unfinished, so a thread that claims one may read
     * it.
     */
    thread_pool_task *task;
    void *context;
    int n_tasks;
    struct counter unclaimed;
    struct counter unfinished;

    int n_threads;
    struct worker workers[]; /* [n_threads]; the first is unused, as thread 0 is the caller */
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Waits until the counter is zero if `zero` is true, and otherwise until it is not. */
static void wait_for(struct counter *counter, bool zero)
{
    int64_t deadline = 0;
    for (int spins = 1, value; ((value = atomic_load(&counter->value)) == 0) != zero; spins++) {
        relax();
        if (spins % SPINS_PER_CLOCK_READ)
            continue;
        if (!deadline) {
            deadline = clock_ns() + SPIN_NS;
        } else if (clock_ns() > deadline) {
            atomic_fetch_add(&counter->n_sleepers, 1);
            syscall(SYS_futex, &counter->value, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
            atomic_fetch_sub(&counter->n_sleepers, 1);
            spins = 0;
            deadline = 0;
        }
    }
}

static void wake(struct counter *counter)
{
    if (atomic_load(&counter->n_sleepers))
        syscall(SYS_futex, &counter->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* Runs tasks until none is left. Returns false when the pool is stopping. */
static bool work(struct thread_pool *pool, int thread)
{
    int left = atomic_load(&pool->unclaimed.value);
    while (left > 0) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed.value, &left, left - 1))
            continue;
        pool->task(pool->context, pool->n_tasks - left, thread);
        if (atomic_fetch_sub(&pool->unfinished.value, 1) == 1)
            wake(&pool->unfinished);
        left = atomic_load(&pool->unclaimed.value);
    }
    return left != STOPPING;
}

static void *worker_main(void *argument)
{
    struct worker *worker = argument;
    struct thread_pool *pool = worker->pool;
    pthread_setname_np(pthread_self(), "compute");
    while (work(pool, (int)(worker - pool->workers)))
        wait_for(&pool->unclaimed, false);
    return NULL;
}

size_t thread_pool_stack_bytes(int n_threads)
{
    pthread_attr_t usual;
    size_t bytes = 0;
    pthread_attr_init(&usual);
    pthread_attr_getstacksize(&usual, &bytes);
    pthread_attr_destroy(&usual);
    return MAX(n_threads - 1, 0) * bytes;
}

int thread_pool_new(int n_threads, struct thread_pool **out, struct error *error)
{
    struct thread_pool *pool = xcalloc(1, sizeof *pool + n_threads * sizeof *pool->workers);
    for (pool->n_threads = 1; pool->n_threads < n_threads; pool->n_threads++) {
        struct worker *worker = &pool->workers[pool->n_threads];
        worker->pool = pool;
        int code = pthread_create(&worker->thread, NULL, worker_main, worker);
        if (code) {
            thread_pool_free(pool);
            errno = code;
            return error_errno(error, "cannot start %d threads", n_threads);
        }
    }
    *out = pool;
    return 0;
}

void thread_pool_free(struct thread_pool *pool)
{
    if (!pool)
        return;
    atomic_store(&pool->unclaimed.value, STOPPING);
    wake(&pool->unclaimed);
    for (int i = 1; i < pool->n_threads; i++)
        pthread_join(pool->workers[i].thread, NULL);
    free(pool);
}

int thread_pool_size(const struct thread_pool *pool)
{
    return pool->n_threads;
}

void thread_pool_run(struct thread_pool *pool, thread_pool_task *task, void *context, int n_tasks)
{
    if (n_tasks <= 1 || pool->n_threads == 1) {
        for (int i = 0; i < n_tasks; i++)
            task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->n_tasks = n_tasks;
    atomic_store(&pool->unfinished.value, n_tasks);
    atomic_store(&pool->unclaimed.value, n_tasks);
    wake(&pool->unclaimed);
    work(pool, 0);
    wait_for(&pool->unfinished, true);
}
