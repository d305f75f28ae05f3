#include "daemon/reload.h"

#include "daemon/core/log.h"
#include "daemon/models/models.h"
#include "daemon/net/connection.h"

static void read_settings(struct task *task)
{
    struct reload *reload = CONTAINER_OF(task, struct reload, task);
    if (options_load(reload->argc, reload->argv, &reload->fresh, &reload->error) != 0)
        reload->fresh = NULL;
}

static void apply(struct server *server, struct options *fresh)
{
    CLEANUP(buf_free) struct buf fixed = {0};
    struct options *earlier = server->reloaded;
    const struct options *old = server->settings;
    options_list_fixed_changes(server->options, fresh, &fixed);
    fresh->shared = server->options->shared;
    server->settings = server->reloaded = fresh;

    list_for_each (struct connection, connection, &server->connections, link)
        connection_review(connection);
    models_reconfigure(server->models, old);
    server_note_connections(server);
    options_free(earlier);
    log_line("reloaded the settings%s%s", fixed.size ? "; these need a restart: " : "",
             buf_string(&fixed));
}

static void finish(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, reload.task);
    struct reload *reload = &server->reload;
    reload->is_running = false;
    if (server->draining) {
        options_free(TAKE(reload->fresh));
        return;
    }
    if (reload->fresh)
        apply(server, TAKE(reload->fresh));
    else
        log_error("%s; the settings stay as they were", reload->error.message);
    if (reload->is_wanted)
        reload_start(server);
    else
        service_ready();
}

void reload_start(struct server *server)
{
    struct reload *reload = &server->reload;
    if ((reload->is_wanted = reload->is_running) || server->draining)
        return;
    service_reloading();
    reload->is_running = true;
    reload->task = (struct task){.run = read_settings, .finish = finish};
    worker_add(server->workers[LANE_NAMES], &reload->task);
}
