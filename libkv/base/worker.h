/* A thread for work that its owner must not wait for. It runs tasks one at a time, in order. */
#pragma once

#include "base/mailbox.h"

struct task {
    struct list link;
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
