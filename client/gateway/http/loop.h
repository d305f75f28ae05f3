/* Helpers for libevent's events. Like alloc.h, they abort when memory runs out. */
#pragma once

#include <event2/event.h>

#include "common/base/macros.h"

static inline struct event *loop_watch(struct event_base *base, int fd, short what,
                                       event_callback_fn callback, void *context)
{
    struct event *event = event_new(base, fd, what, callback, context);
    if (!event || (what && event_add(event, NULL) < 0))
        abort();
    return event;
}

/* A timer, which is idle until loop_after or event_active. */
static inline struct event *loop_timer(struct event_base *base, event_callback_fn callback,
                                       void *context)
{
    return loop_watch(base, -1, 0, callback, context);
}

static inline struct timeval loop_timeval(int64_t ms)
{
    return (struct timeval){ms / 1000, ms % 1000 * 1000};
}

static inline void loop_after(struct event *timer, int64_t ms)
{
    struct timeval delay = loop_timeval(ms);
    evtimer_add(timer, &delay);
}

static inline void loop_free(struct event *event)
{
    if (event)
        event_free(event);
}
