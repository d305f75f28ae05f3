#include "daemon/reload.h"

#include "daemon/core/log.h"
#include "daemon/models/models.h"
#include "daemon/net/connection.h"
#include "daemon/systemd.h"

static void read_settings(struct task *task)
{
    struct reload *reload = CONTAINER_OF(task, struct reload, task);
    if (options_load(reload->argc, reload->argv, &reload->fresh, &reload->error) != 0)
        reload->fresh = NULL;
}

static void apply(struct reload *reload, struct options *fresh)
{
    struct daemon *daemon = reload->daemon;
    CLEANUP(buf_free) struct buf need_restart = {0};
    struct options *superseded = reload->applied;
    const struct options *old = daemon->settings;
    options_list_restart_changes(daemon->options, fresh, &need_restart);
    fresh->shared = daemon->options->shared;
    daemon->settings = reload->applied = fresh;

    list_for_each (struct connection, connection, &daemon->connections, link)
        connection_reapply_policy(connection);
    models_reconfigure(daemon->models, old);
    reload->on_applied(daemon);
    options_free(superseded);
    log_line("reloaded the settings%s%s", need_restart.size ? "; these need a restart: " : "",
             buf_string(&need_restart));
}

static void finish(struct task *task)
{
    struct reload *reload = CONTAINER_OF(task, struct reload, task);
    reload->is_running = false;
    if (reload->daemon->draining) {
        options_free(TAKE(reload->fresh));
        return;
    }
    if (reload->fresh)
        apply(reload, TAKE(reload->fresh));
    else
        log_error("%s; the settings stay as they were", reload->error.message);
    if (reload->must_repeat)
        reload_start(reload);
    else
        systemd_ready();
}

void reload_start(struct reload *reload)
{
    reload->must_repeat = reload->is_running;
    if (reload->is_running || reload->daemon->draining)
        return;
    systemd_reloading();
    reload->is_running = true;
    reload->task = (struct task){.run = read_settings, .finish = finish};
    worker_add(reload->daemon->workers[WORKER_NAMES], &reload->task);
}

void reload_free(struct reload *reload)
{
    options_free(TAKE(reload->applied));
}
