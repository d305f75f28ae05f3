#include "daemon/ops/hello.h"

#include <errno.h>

#include "common/catalog/hub.h"
#include "daemon/ops/classes.h"
#include "daemon/ops/status.h"
#include "daemon/request/dispatch.h"

int hello_admit(struct connection *connection, struct error *error)
{
    const struct server *server = connection->server;
    if (!connection->tenant && !server->options->shared)
        return error_set(error, EPERM, "this daemon serves only its owner, uid %u", geteuid());
    if (!connection->tenant)
        return error_set(
            error, EPERM,
            "uid %u is not admitted; an administrator can add it to allow-user in kvserved.conf",
            connection->peer.uid);
    if (connection->over_quota)
        return error_set(
            error, EDQUOT,
            "you have %d connections, which is your max-connections; one can carry many requests",
            connection->tenant->quota.n_connections);
    return 0;
}

static void answer(struct request *request)
{
    const struct tenant *tenant = request->tenant;
    struct writer done;
    request->connection->greeted = true;
    connection_begin(&done, request_recipient(request), "done");
    writer_bool(&done, "shared", request->server->options->shared);
    writer_bool(&done, "admin", request->is_admin);
    writer_string(&done, "tenant", tenant->name);
    writer_unsigned(&done, "uid", tenant->uid);
    writer_int(&done, "version", WIRE_VERSION);
    writer_string(&done, "daemon", PACKAGE_STRING);
    CLEANUP(freep) char *cache = hub_cache_folder();
    status_write_path(&done, "hub_cache", cache);
    ops_write_features(&done);

    writer_open_map(&done, "limits");
    writer_int(&done, "frame_bytes", FRAME_SIZE_MAX);
    writer_int(&done, "frame_depth", FRAME_DEPTH_MAX);
    writer_int(&done, "frame_values", FRAME_VALUES_MAX);
    writer_int(&done, "prompt_bytes", CHAT_PROMPT_MAX);
    writer_int(&done, "stops", STOPS_MAX);
    writer_int(&done, "stop_bytes", STOP_SIZE_MAX);
    writer_int(&done, "requests",
               MIN(requests_limit(request->server->requests), tenant->quota.n_requests));
    writer_close(&done);
    request_answer(request, &done);
}

static int look_up(struct request *request, struct error *error)
{
    CLEANUP(freep) char *name = peer_look_up_name(request->tenant->uid);
    buf_add_string(&request->prepared.text, name ?: "");
    return 0;
}

static void take_name(struct request *request)
{
    struct tenant *tenant = request->tenant;
    if (!tenant->is_named && request->prepared.text.size) {
        free(tenant->name);
        tenant->name = TAKE(request->prepared.text.data);
    }
    tenant->is_named = true;
    answer(request);
}

static void start(struct request *request)
{
    if (request->tenant->is_named) {
        answer(request);
        return;
    }
    request_hold_input(request, true);
    request_run(request, LANE_NAMES, look_up, take_name);
}

const struct request_class hello_class = {.start = start, .is_brief = true};
