/* A thread for work that its owner must not wait for. It runs tasks one at a time: each
 * owner's in order, and owners in turn. */
#pragma once

#include "common/base/mailbox.h"

struct task {
    struct list link;
    const void *owner;
    void (*run)(struct task *task);    /* on the worker */
    void (*finish)(struct task *task); /* then on the thread that reads `finished` */
};

struct worker;

/* Tasks that have run are posted to `finished`. */
int worker_start(const char *name, struct mailbox *finished, struct worker **out,
                 struct error *error);

/* Waits for the tasks that it has been given. */
void worker_stop(struct worker *worker);

void worker_add(struct worker *worker, struct task *task);
