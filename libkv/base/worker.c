#include "base/worker.h"

#include <errno.h>

#include "base/alloc.h"

/* Templates recurse, and their depth limits assume this much, whatever ulimit says. */
enum { STACK_BYTES = 8 << 20 };

struct worker {
    pthread_t thread;
    struct mailbox tasks, *finished;
    struct task last;
};

static void *worker_main(void *argument)
{
    struct worker *worker = argument;
    for (;;) {
        struct list tasks;
        list_init(&tasks);
        mailbox_take(&worker->tasks, true, &tasks);
        list_for_each (struct task, task, &tasks, link) {
            if (task == &worker->last)
                return NULL;
            list_remove(&task->link);
            task->run(task);
            mailbox_post(worker->finished, &task->link);
        }
    }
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
    worker_add(worker, &worker->last);
    pthread_join(worker->thread, NULL);
    mailbox_destroy(&worker->tasks);
    free(worker);
}

void worker_add(struct worker *worker, struct task *task)
{
    mailbox_post(&worker->tasks, &task->link);
}
