#include "daemon/request/backpressure.h"

#include "common/base/clock.h"
#include "daemon/core/timer.h"
#include "daemon/request/generation.h"

/* A job runs for at least this long between pauses, so that no client can flood the engine. */
enum { PAUSE_SPACING_MS = 20 };

static void on_pause_due(int fd, short what, void *context)
{
    request_update_pause(context);
}

static void set_job_paused(struct request *request, bool paused)
{
    struct generation *generation = request->generation;
    struct daemon *daemon = request->daemon;
    int64_t early_ms = PAUSE_SPACING_MS - (clock_ns() - generation->resumed_ns) / NS_PER_MS;
    if (paused && early_ms > 0) {
        if (!generation->pause_timer)
            generation->pause_timer = timer_new(daemon->base, on_pause_due, request);
        timer_set(generation->pause_timer, early_ms);
        return;
    }
    generation->resumed_ns = paused ? 0 : clock_ns();
    generation->paused_in_engine = paused;
    engine_pause(daemon->engine, request->serial, paused);
    models_note_work(daemon->models, request->served);
}

void request_update_pause(struct request *request)
{
    bool paused = request_is_paused(request);
    if (request->phase == REQUEST_RUNNING && paused != request->generation->paused_in_engine)
        set_job_paused(request, paused);
    else if (request->phase == REQUEST_DRAINING && !paused)
        request_resume(request);
}

void request_drain(struct request *request, request_step *next)
{
    request->phase = REQUEST_DRAINING;
    request->next = next;
    request_update_pause(request);
}
