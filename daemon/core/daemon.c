/* Starting a shutdown, which any layer may do. server.c sees it through. */
#include "daemon/core/daemon.h"

#include "common/base/clock.h"
#include "daemon/core/log.h"

static void start_draining(struct daemon *daemon, const char *reason, int64_t timeout_ms)
{
    int64_t deadline_ns = clock_ns() + timeout_ms * NS_PER_MS;
    if (daemon->draining) {
        daemon->deadline_ns = MIN(daemon->deadline_ns, deadline_ns);
        daemon->hooks->on_drain(daemon, NULL);
        return;
    }
    daemon->draining = true;
    daemon->deadline_ns = deadline_ns;
    error_format(&daemon->stop_reason, "kvserved is stopping: %s", reason);
    daemon->hooks->on_drain(daemon, reason);
}

void daemon_drain(struct daemon *daemon, const char *reason)
{
    log_line("stopping: %s", reason);
    start_draining(daemon, reason, daemon->settings->drain_timeout_ms);
}

void daemon_stop(struct daemon *daemon, int exit_status, const char *reason)
{
    (exit_status ? log_error : log_line)("stopping: %s", reason);
    daemon->exit_status = daemon->exit_status ?: exit_status;
    start_draining(daemon, reason, 0);
}
