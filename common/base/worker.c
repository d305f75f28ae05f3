#include "common/base/worker.h"

#include <errno.h>

#include "common/base/alloc.h"

/* Template rendering recurses, and its depth limits assume this stack, whatever ulimit says. */
enum { STACK_BYTES = 8 << 20 };

struct worker {
    pthread_t thread;
    struct mailbox tasks, *finished;
    struct task stop_marker;
};

/* One owner's queued tasks. A backlog is freed when it becomes empty. */
struct backlog {
    struct list link, tasks;
    const void *owner;
};

static struct backlog *backlog_of(struct list *backlogs, const void *owner)
{
    list_for_each (struct backlog, backlog, backlogs, link)
        if (backlog->owner == owner)
            return backlog;
    struct backlog *backlog = xmalloc(sizeof *backlog);
    backlog->owner = owner;
    list_init(&backlog->tasks);
    list_insert_before(backlogs, &backlog->link);
    return backlog;
}

static struct task *next_task(struct list *backlogs)
{
    struct backlog *backlog = list_first(backlogs, struct backlog, link);
    if (!backlog)
        return NULL;
    struct task *task = CONTAINER_OF(backlog->tasks.next, struct task, link);
    list_remove(&task->link);
    list_remove(&backlog->link);
    if (list_empty(&backlog->tasks))
        free(backlog);
    else
        list_insert_before(backlogs, &backlog->link);
    return task;
}

static void *worker_main(void *argument)
{
    struct worker *worker = argument;
    struct list backlogs, tasks;
    list_init(&backlogs);
    list_init(&tasks);
    for (bool stopping = false; !stopping || !list_empty(&backlogs);) {
        mailbox_take(&worker->tasks, list_empty(&backlogs), &tasks);
        list_for_each (struct task, task, &tasks, link) {
            list_remove(&task->link);
            if (task == &worker->stop_marker)
                stopping = true;
            else
                list_insert_before(&backlog_of(&backlogs, task->owner)->tasks, &task->link);
        }
        struct task *task = next_task(&backlogs);
        if (task) {
            task->run(task);
            mailbox_post(worker->finished, &task->link);
        }
    }
    return NULL;
}

int worker_start(const char *name, struct mailbox *finished, struct worker **out,
                 struct error *error)
{
    struct worker *worker = xcalloc(1, sizeof *worker);
    worker->finished = finished;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int r = mailbox_init(&worker->tasks, error);
    if (r >= 0 && (errno = pthread_create(&worker->thread, &attributes, worker_main, worker)))
        r = error_errno(error, "cannot start a thread");
    pthread_attr_destroy(&attributes);
    if (r < 0) {
        mailbox_destroy(&worker->tasks);
        free(worker);
        return r;
    }
    pthread_setname_np(worker->thread, name);
    *out = worker;
    return 0;
}

void worker_stop(struct worker *worker)
{
    if (!worker)
        return;
    worker_add(worker, &worker->stop_marker);
    pthread_join(worker->thread, NULL);
    mailbox_destroy(&worker->tasks);
    free(worker);
}

void worker_add(struct worker *worker, struct task *task)
{
    mailbox_post(&worker->tasks, &task->link);
}
