#include "daemon/systemd.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

#include "common/base/clock.h"
#include "daemon/core/timer.h"
#include "daemon/models/tenant_load.h"
#include "daemon/request/table.h"

enum { STATUS_MS = 1000 };

void systemd_reloading(void)
{
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_ns() / 1000);
}

void systemd_ready(void)
{
    sd_notify(0, "READY=1");
}

void systemd_stopping(const char *reason)
{
    sd_notifyf(0, "STOPPING=1\nSTATUS=Stopping: %s", reason);
}

void systemd_note_activity(struct systemd *systemd)
{
    if (systemd->is_managed)
        timer_set_if_idle(systemd->status_timer, STATUS_MS);
}

/* Repeats while there are requests, so an idle daemon has no timer running for it. */
static void send_status(int fd, short what, void *context)
{
    struct systemd *systemd = context;
    const struct daemon *daemon = systemd->daemon;
    if (!systemd->is_managed || daemon->draining)
        return;
    int n_models = 0, n_tenants = 0, n_running = 0, n_waiting = 0;
    uint64_t n_tokens = 0;
    list_for_each (struct served_model, served, models_list(daemon->models), link)
        n_models += served_is_resident(served);
    list_for_each (struct tenant, tenant, &daemon->tenants, link) {
        struct tenant_load load = tenant_load(daemon, tenant);
        n_running += load.n_running;
        n_waiting += load.n_waiting;
        n_tenants += load.n_running + load.n_waiting > 0;
        n_tokens += tenant->metrics.n_output_tokens;
    }

    int64_t now = clock_ns();
    double seconds = fmin((double)(now - systemd->status_ns) / NS_PER_S, STATUS_MS / 1e3);
    if (n_tenants > 0)
        sd_notifyf(0, "STATUS=%d running and %d waiting for %d user%s, at %.0f tokens a second",
                   n_running, n_waiting, n_tenants, n_tenants == 1 ? "" : "s",
                   (double)(n_tokens - systemd->n_tokens) / seconds);
    else
        sd_notifyf(0, "STATUS=Idle, with %d model%s loaded; %" PRIu64 " tokens generated", n_models,
                   n_models == 1 ? "" : "s", n_tokens);
    systemd->status_ns = now;
    systemd->n_tokens = n_tokens;
    if (!list_empty(requests_list(daemon->requests)))
        systemd_note_activity(systemd);
}

/* A hung event loop never gets here, and a hung engine gets no ping, so systemd catches both. */
static void ping_watchdog(int fd, short what, void *context)
{
    struct systemd *systemd = context;
    if (engine_is_alive(systemd->daemon->engine, &systemd->heartbeat))
        sd_notify(0, "WATCHDOG=1");
    timer_set(systemd->watchdog_timer, systemd->watchdog_ms);
}

void systemd_start(struct systemd *systemd, struct daemon *daemon)
{
    *systemd = (struct systemd){
        .daemon = daemon,
        .is_managed = getenv("NOTIFY_SOCKET") != NULL,
        .status_timer = timer_new(daemon->base, send_status, systemd),
        .watchdog_timer = timer_new(daemon->base, ping_watchdog, systemd),
    };
    uint64_t limit_us;
    if (sd_watchdog_enabled(0, &limit_us) > 0) {
        systemd->watchdog_ms = (int64_t)MAX(limit_us / 1000 / 4, 1);
        timer_set(systemd->watchdog_timer, 0);
    }
    systemd_ready();
    send_status(-1, 0, systemd);
}

void systemd_free(struct systemd *systemd)
{
    timer_free(systemd->status_timer);
    timer_free(systemd->watchdog_timer);
}
