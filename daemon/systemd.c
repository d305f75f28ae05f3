#include "daemon/systemd.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

#include "common/base/clock.h"
#include "daemon/ops/status.h"

enum { STATUS_MS = 1000 };

void service_start(struct server *server)
{
    struct service *service = &server->service;
    uint64_t limit_us;
    service->is_managed = getenv("NOTIFY_SOCKET");
    if (sd_watchdog_enabled(0, &limit_us) > 0) {
        service->watchdog_ms = (int64_t)MAX(limit_us / 1000 / 4, 1);
        server_set_timer(server, WATCH_DOG, 0);
    }
    service_ready();
    service_send_status(server);
}

void service_reloading(void)
{
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_ns() / 1000);
}

void service_ready(void)
{
    sd_notify(0, "READY=1");
}

void service_stopping(const char *reason)
{
    sd_notifyf(0, "STOPPING=1\nSTATUS=Stopping: %s", reason);
}

void service_note_change(struct server *server)
{
    if (server->service.is_managed && !evtimer_pending(server->watches[WATCH_STATUS], NULL))
        server_set_timer(server, WATCH_STATUS, STATUS_MS);
}

void service_send_status(struct server *server)
{
    struct service *service = &server->service;
    if (!service->is_managed || server->draining)
        return;
    int n_models = 0, n_tenants = 0, n_running = 0, n_waiting = 0;
    uint64_t n_tokens = 0;
    list_for_each (struct served_model, served, models_list(server->models), link)
        n_models += served_is_resident(served);
    list_for_each (struct tenant, tenant, &server->tenants, link) {
        struct tenant_usage usage = status_usage(server, tenant);
        n_running += usage.n_running;
        n_waiting += usage.n_waiting;
        n_tenants += usage.n_running + usage.n_waiting > 0;
        n_tokens += tenant->metrics.n_output_tokens;
    }

    int64_t now = clock_ns();
    double seconds = fmin((double)(now - service->status_ns) / NS_PER_S, STATUS_MS / 1e3);
    if (n_tenants > 0)
        sd_notifyf(0, "STATUS=%d running and %d waiting for %d user%s, at %.0f tokens a second",
                   n_running, n_waiting, n_tenants, n_tenants == 1 ? "" : "s",
                   (double)(n_tokens - service->n_tokens) / seconds);
    else
        sd_notifyf(0, "STATUS=Idle, with %d model%s loaded; %" PRIu64 " tokens generated", n_models,
                   n_models == 1 ? "" : "s", n_tokens);
    service->status_ns = now;
    service->n_tokens = n_tokens;
    if (!list_empty(requests_list(server->requests)))
        service_note_change(server);
}

void service_feed_watchdog(struct server *server)
{
    if (engine_is_alive(server->engine, &server->service.pulse))
        sd_notify(0, "WATCHDOG=1");
    server_set_timer(server, WATCH_DOG, server->service.watchdog_ms);
}
