/* What the daemon tells systemd: its state, a line of status, and that it is alive. Without a
 * manager to tell, none of this does anything. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct service {
    bool is_managed;
    int64_t watchdog_ms; /* between feeds; or 0 */
    uint64_t pulse;
    int64_t status_ns;
    uint64_t n_tokens; /* as of the last status */
};

struct server;

void service_start(struct server *server);
void service_reloading(void);
void service_ready(void);
void service_stopping(const char *reason);

/* Call when the status may have changed. It is sent within a second. */
void service_note_change(struct server *server);

/* For their timers. */
void service_send_status(struct server *server);
void service_feed_watchdog(struct server *server);
