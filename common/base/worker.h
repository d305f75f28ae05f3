/*
 * A background thread for blocking work. It runs one task at a time, round-robin between owners and
 * FIFO within each, so that one owner's backlog cannot starve the others.
 */
#pragma once

#include "common/base/mailbox.h"

struct task {
    struct list link;
    const void *owner;
    void (*run)(struct task *task);    /* on the worker thread */
    void (*finish)(struct task *task); /* then on the thread that reads `finished` */
};

struct worker;

/* Tasks that have run are posted to `finished`. */
int worker_start(const char *name, struct mailbox *finished, struct worker **out,
                 struct error *error);

/* Runs the tasks already added, then joins the thread and frees the worker. */
void worker_stop(struct worker *worker);

/* The caller keeps ownership of `task`, which must live until it is posted to `finished`. */
void worker_add(struct worker *worker, struct task *task);
