#include "daemon/tenants/store_workers.h"

#include <semaphore.h>
#include <stdatomic.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "daemon/core/timer.h"

enum { THREADS_MAX = 32, SLOW_TASK_MS = 10, STACK_BYTES = 1 << 20 };

/* One thread of the pool. Slot 0 uses the daemon's store worker. The other slots have spare
 * threads that wait on a semaphore, so they cost no file descriptor. */
struct slot {
    struct store_workers *workers;
    pthread_t thread;
    sem_t posts; /* one for each task, and a last one without a task */
    atomic_bool has_task;
    struct task wrapper, *task;
    struct store_queue *queue; /* NULL while the thread is idle */
    _Atomic int64_t start_ns;  /* of the running task; 0 before and after it runs */
};

struct store_workers {
    struct daemon *daemon;
    struct list waiting;
    struct event *timer;
    struct slot slots[THREADS_MAX];
    int n_slots;
};

void store_queue_init(struct store_queue *queue)
{
    list_init(&queue->link);
    list_init(&queue->tasks);
    queue->is_running = false;
}

static void run_slot(struct task *wrapper)
{
    struct slot *slot = CONTAINER_OF(wrapper, struct slot, wrapper);
    slot->start_ns = clock_ns();
    slot->task->run(slot->task);
    slot->start_ns = 0;
}

static void *spare_main(void *argument)
{
    struct slot *slot = argument;
    for (;;) {
        while (sem_wait(&slot->posts) < 0)
            continue;
        if (!atomic_exchange(&slot->has_task, false))
            return NULL;
        run_slot(&slot->wrapper);
        mailbox_post(&slot->workers->daemon->finished_tasks, &slot->wrapper.link);
    }
}

static bool start_spare(struct slot *slot)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sem_init(&slot->posts, false, 0);
    bool has_started = pthread_create(&slot->thread, &attributes, spare_main, slot) == 0;
    pthread_attr_destroy(&attributes);
    if (has_started)
        pthread_setname_np(slot->thread, "store");
    return has_started;
}

static void dispatch(struct store_workers *workers);

static void finish_slot(struct task *wrapper)
{
    struct slot *slot = CONTAINER_OF(wrapper, struct slot, wrapper);
    struct store_queue *queue = TAKE(slot->queue);
    struct task *task = slot->task;
    queue->is_running = false;
    if (!list_empty(&queue->tasks))
        list_insert_before(&slot->workers->waiting, &queue->link);
    dispatch(slot->workers);
    task->finish(task);
}

static void dispatch(struct store_workers *workers)
{
    if (workers->daemon->stopping)
        return;
    for (struct slot *slot = workers->slots; slot < workers->slots + workers->n_slots; slot++) {
        if (slot->queue || !(slot->queue = list_first(&workers->waiting, struct store_queue, link)))
            continue;
        list_remove(&slot->queue->link);
        slot->queue->is_running = true;
        slot->task = CONTAINER_OF(slot->queue->tasks.next, struct task, link);
        list_remove(&slot->task->link);
        slot->wrapper = (struct task){.run = run_slot, .finish = finish_slot};
        if (slot == workers->slots) {
            worker_add(workers->daemon->workers[WORKER_STORE], &slot->wrapper);
        } else {
            slot->has_task = true;
            sem_post(&slot->posts);
        }
    }
    if (!list_empty(&workers->waiting))
        timer_set_if_idle(workers->timer, SLOW_TASK_MS);
}

static bool all_are_slow(const struct store_workers *workers)
{
    for (int i = 0; i < workers->n_slots; i++) {
        int64_t start_ns = workers->slots[i].start_ns;
        if (!start_ns || clock_ns() - start_ns < SLOW_TASK_MS * NS_PER_MS)
            return false;
    }
    return true;
}

/* Grows the pool. If no thread can be started, tenants wait for the existing ones. */
static void on_timer(int fd, short what, void *context)
{
    struct store_workers *workers = context;
    if (!list_empty(&workers->waiting) && workers->n_slots < THREADS_MAX && all_are_slow(workers) &&
        start_spare(&workers->slots[workers->n_slots]))
        workers->n_slots++;
    dispatch(workers);
}

struct store_workers *store_workers_new(struct daemon *daemon)
{
    struct store_workers *workers = xcalloc(1, sizeof *workers);
    workers->daemon = daemon;
    workers->timer = timer_new(daemon->base, on_timer, workers);
    list_init(&workers->waiting);
    for (int i = 0; i < THREADS_MAX; i++)
        workers->slots[i].workers = workers;
    workers->n_slots = 1;
    return workers;
}

void store_workers_stop(struct store_workers *workers)
{
    for (int i = 1; workers && i < workers->n_slots; i++) {
        sem_post(&workers->slots[i].posts);
        pthread_join(workers->slots[i].thread, NULL);
    }
}

void store_workers_free(struct store_workers *workers)
{
    if (workers)
        timer_free(workers->timer);
    free(workers);
}

void store_workers_add(struct store_workers *workers, struct store_queue *queue, struct task *task)
{
    if (!queue->is_running && list_empty(&queue->tasks))
        list_insert_before(&workers->waiting, &queue->link);
    list_insert_before(&queue->tasks, &task->link);
    dispatch(workers);
}
