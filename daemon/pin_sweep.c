#include "daemon/pin_sweep.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "daemon/core/timer.h"
#include "daemon/ops/pins.h"
#include "daemon/request/start.h"
#include "daemon/sessions/pinning.h"

/* Pins expire by the wall clock. That clock runs on while the machine sleeps, and timers do not. */
enum { SWEEP_MS_MAX = 60 * 1000 };

/* The state of the internal request that sweeps one tenant. */
struct tenant_sweep {
    struct pin_sweep *sweep;
    char *model_name;
    struct served_model *blocked;
    struct pin_list pins;
};

static int read_pins(struct request *request, struct error *error)
{
    struct tenant_sweep *self = request->state;
    return pin_list_read(&self->pins, request->tenant->store, error);
}

static void sweep_pins(struct request *request)
{
    const struct tenant_sweep *self = request->state;
    struct daemon *daemon = request->daemon;
    struct tenant *tenant = request->tenant;
    int64_t next_ms = INT64_MAX;
    tenant->may_have_published = false;
    for (size_t i = 0; i < self->pins.n; i++) {
        const struct stored_pin *pin = &self->pins.items[i];
        tenant->may_have_published |= pin->published;
        if (stored_pin_has_expired(pin)) {
            cache_unpin_expired(daemon, tenant, pin->name);
            continue;
        }
        next_ms = MIN(next_ms, pin->expires_ms ?: INT64_MAX);
        if (!self->model_name || strcmp(pin_model_name(daemon, pin), self->model_name) != 0)
            continue;
        if (pin->is_session)
            session_pin_restore(daemon, tenant, pin->name);
        else
            cache_pin_restore(daemon, tenant, pin->name, pin->published ? self->blocked : NULL);
    }
    if (next_ms < INT64_MAX)
        pin_sweep_schedule(self->sweep, next_ms - clock_unix_ms());
    request_end(request);
}

static void destroy(struct request *request)
{
    struct tenant_sweep *self = request->state;
    pin_list_free(&self->pins);
    free(self->model_name);
    models_unblock(request->daemon->models, self->blocked);
}

static const struct operation tenant_sweep_op = {
    .state_size = sizeof(struct tenant_sweep),
    .destroy = destroy,
    .log_failure = pin_log_failure,
};

void pin_sweep_run(struct pin_sweep *sweep, const char *model_name, struct served_model *blocked)
{
    struct daemon *daemon = sweep->daemon;
    list_for_each (struct tenant, tenant, &daemon->tenants, link) {
        struct request *request = request_new_internal(daemon, tenant, &tenant_sweep_op);
        if (!request) {
            pin_sweep_schedule(sweep, SWEEP_MS_MAX);
            return;
        }
        struct tenant_sweep *self = request->state;
        self->sweep = sweep;
        self->model_name = model_name ? xstrdup(model_name) : NULL;
        if (daemon->options->shared && tenant->may_have_published)
            self->blocked = models_block(blocked);
        request_run(request, WORKER_STORE, read_pins, sweep_pins);
    }
}

void pin_sweep_schedule(struct pin_sweep *sweep, int64_t ms)
{
    ms = MIN(MAX(ms, 1), SWEEP_MS_MAX);
    int64_t due_ns = clock_ns() + ms * NS_PER_MS;
    if (due_ns < sweep->due_ns) {
        sweep->due_ns = due_ns;
        timer_set(sweep->timer, ms);
    }
}

static void on_timer(int fd, short what, void *context)
{
    struct pin_sweep *sweep = context;
    sweep->due_ns = INT64_MAX;
    pin_sweep_run(sweep, NULL, NULL);
}

void pin_sweep_init(struct pin_sweep *sweep, struct daemon *daemon)
{
    *sweep = (struct pin_sweep){daemon, timer_new(daemon->base, on_timer, sweep), INT64_MAX};
}

void pin_sweep_free(struct pin_sweep *sweep)
{
    timer_free(sweep->timer);
}
