/* A FIFO queue of messages between threads, with many producers and one consumer. */
#pragma once

#include <pthread.h>

#include "common/base/error.h"
#include "common/base/list.h"

struct mailbox {
    int fd; /* an eventfd, readable while the queue is not empty */
    pthread_mutex_t lock;
    struct list messages;
};

/* Initialises an empty mailbox that is safe to read and destroy before mailbox_init has run. */
#define MAILBOX_CLOSED(self)                   \
    {                                          \
        -1, PTHREAD_MUTEX_INITIALIZER,         \
        {                                      \
            &(self).messages, &(self).messages \
        }                                      \
    }

int mailbox_init(struct mailbox *mailbox, struct error *error);
void mailbox_destroy(struct mailbox *mailbox);

/* The consumer takes ownership. mailbox_post_all empties `messages`, with a single wake-up. */
void mailbox_post(struct mailbox *mailbox, struct list *link);
void mailbox_post_all(struct mailbox *mailbox, struct list *messages);

/* Moves all queued messages to the end of `out`. With `wait`, blocks until there is one. */
void mailbox_take(struct mailbox *mailbox, bool wait, struct list *out);
