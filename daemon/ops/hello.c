/* `hello`: the first request on a connection. It admits the peer, and describes the daemon. */
#include <errno.h>

#include "common/catalog/hub.h"
#include "daemon/net/convert.h"
#include "daemon/request/table.h"
#include "libkv/chat/input.h"

static const struct param keys[] = {
    {"version", PARAM_INTEGER(1, INT32_MAX), .one_of = true},
    {0},
};

struct hello {
    char *user_name; /* or NULL */
};

static int admit(const struct connection *connection, struct error *error)
{
    const struct daemon *daemon = connection->daemon;
    if (!connection->tenant && !daemon->options->shared)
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

static void write_features(struct writer *done, const struct daemon *daemon)
{
    static const char *const extensions[] = {"schema", "tool_calls",   "cache_key",
                                             "infill", "top_logprobs", "cache_retention"};
    writer_open_array(done, "features");
    for (const struct operation *const *op = daemon->operations; *op; op++)
        if (!(*op)->admit && !(*op)->variant_of)
            writer_string(done, NULL, (*op)->name);
    writer_close(done);
    writer_open_array(done, "extensions");
    for (size_t i = 0; i < ARRAY_SIZE(extensions); i++)
        writer_string(done, NULL, extensions[i]);
    writer_close(done);
}

static void answer(struct request *request)
{
    const struct tenant *tenant = request->tenant;
    struct writer done;
    request->connection->greeted = true;
    request_begin(request, &done, "done");
    writer_bool(&done, "shared", request->daemon->options->shared);
    writer_bool(&done, "admin", request->is_admin);
    writer_string(&done, "tenant", tenant->name);
    writer_unsigned(&done, "uid", tenant->uid);
    writer_int(&done, "version", WIRE_VERSION);
    writer_string(&done, "daemon", PACKAGE_STRING);
    CLEANUP(freep) char *cache = hub_cache_folder();
    convert_path(&done, "hub_cache", cache);
    write_features(&done, request->daemon);

    writer_open_map(&done, "limits");
    writer_int(&done, "frame_bytes", FRAME_SIZE_MAX);
    writer_int(&done, "frame_depth", FRAME_DEPTH_MAX);
    writer_int(&done, "frame_values", FRAME_VALUES_MAX);
    writer_int(&done, "prompt_bytes", CHAT_PROMPT_MAX);
    writer_int(&done, "stops", STOPS_MAX);
    writer_int(&done, "stop_bytes", STOP_SIZE_MAX);
    writer_int(&done, "requests",
               MIN(requests_limit(request->daemon->requests), tenant->quota.n_requests));
    writer_close(&done);
    request_answer(request, &done);
}

static int look_up(struct request *request, struct error *error)
{
    struct hello *hello = request->state;
    hello->user_name = peer_look_up_name(request->tenant->uid);
    return 0;
}

static void take_name(struct request *request)
{
    struct hello *hello = request->state;
    struct tenant *tenant = request->tenant;
    if (!tenant->is_named && hello->user_name && *hello->user_name) {
        free(tenant->name);
        tenant->name = TAKE(hello->user_name);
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
    request_hold_input(request, true); /* Pipelined requests must wait until it is greeted. */
    request_run(request, WORKER_NAMES, look_up, take_name);
}

static void destroy(struct request *request)
{
    struct hello *hello = request->state;
    free(hello->user_name);
}

const struct operation hello_op = {
    .name = "hello",
    .keys = keys,
    .admit = admit,
    .state_size = sizeof(struct hello),
    .destroy = destroy,
    .start = start,
    .is_lightweight = true,
};
