/* Requests about one session, or one pin, go one at a time, in their order of arrival. */
#pragma once

#include "daemon/request.h"

/* A zeroed struct is in no queue. */
struct ticket {
    struct list link;
    struct request *request;
    request_step *next; /* NULL once it has been called */
    char *names[2];     /* The second may be NULL. */
    bool is_pin;
};

/* Calls ticket->next, now or later. Takes over the names. */
void queue_join(struct ticket *ticket);
void queue_leave(struct ticket *ticket);
