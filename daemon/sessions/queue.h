/* Requests about one session, or one pin, go one at a time, in their order of arrival. */
#pragma once

#include "daemon/request/request.h"

/* A zeroed struct is in no queue. */
struct ticket {
    struct list link;
    struct request *request;
    request_step *next;  /* NULL once it has been called */
    char *names[2];      /* The second may be NULL. Until the first is known, it could be any. */
    bool is_pin, is_use; /* The second will make its session the last used. */
};

/* Calls ticket->next, now or later. Takes over the names. */
void queue_join(struct ticket *ticket);

/* Gives a ticket that has joined without a name its name, which it takes over. */
void queue_name(struct ticket *ticket, char *name);

/* Safe to repeat. */
void queue_leave(struct ticket *ticket);

/* The session that will be the last used once the queue has gone through; or NULL. */
const char *queue_last_used(const struct tenant *tenant);
