/* How threads talk: any may post, and one takes the messages, in order. */
#pragma once

#include <pthread.h>

#include "common/base/error.h"
#include "common/base/list.h"

struct mailbox {
    int fd; /* Readable while messages wait. */
    pthread_mutex_t lock;
    struct list messages;
};

/* An empty mailbox that can be read and destroyed, for where mailbox_init may not be reached. */
#define MAILBOX_CLOSED(self)                   \
    {                                          \
        -1, PTHREAD_MUTEX_INITIALIZER,         \
        {                                      \
            &(self).messages, &(self).messages \
        }                                      \
    }

int mailbox_init(struct mailbox *mailbox, struct error *error);
void mailbox_destroy(struct mailbox *mailbox);

/* These hand the messages over to the reader. The second empties `messages`, and wakes it once. */
void mailbox_post(struct mailbox *mailbox, struct list *link);
void mailbox_post_all(struct mailbox *mailbox, struct list *messages);

/* Appends the waiting messages to `out`. With `wait`, sleeps until there is one. */
void mailbox_take(struct mailbox *mailbox, bool wait, struct list *out);
