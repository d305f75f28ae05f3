/* One-shot timers on the event loop, in milliseconds. */
#pragma once

#include <event2/event.h>

#include "common/base/macros.h"

/* The timer starts unset. Like xmalloc, this aborts if there is no memory. */
static inline struct event *timer_new(struct event_base *base, event_callback_fn callback,
                                      void *context)
{
    struct event *timer = evtimer_new(base, callback, context);
    if (!timer)
        abort();
    return timer;
}

/* Replaces any earlier setting. A delay of 0 or less fires on the loop's next iteration. */
static inline void timer_set(struct event *timer, int64_t delay_ms)
{
    delay_ms = MAX(delay_ms, 0);
    evtimer_add(timer, (&(struct timeval){delay_ms / 1000, delay_ms % 1000 * 1000}));
}

/* Leaves a timer that is already set as it is. */
static inline void timer_set_if_idle(struct event *timer, int64_t delay_ms)
{
    if (!evtimer_pending(timer, NULL))
        timer_set(timer, delay_ms);
}

static inline void timer_free(struct event *timer)
{
    if (timer)
        event_free(timer);
}
