#include "client/common/connect.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "client/common/json.h"
#include "client/common/launch.h"
#include "client/common/service.h"
#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/catalog/hub.h"
#include "common/wire/address.h"

static int connect_private(kvc_client *client, int liveness_ms, struct error *error)
{
    struct sockaddr_un address;
    int r = address_of_user(&address, error);
    if (r < 0)
        return r;
    CLEANUP(closep) int lock = launch_lock(address.sun_path, liveness_ms, error);
    return lock < 0 ? lock
                    : launch_connect(client, address.sun_path, (struct launch_flags){0},
                                     liveness_ms, error);
}

const char *connect_named(const struct cli *cli)
{
    return cli->socket ?: file_env(ADDRESS_VARIABLE);
}

bool connect_has_service(void)
{
    return address_of_system((struct sockaddr_un[ADDRESS_SYSTEM_MAX]){0}) > 0;
}

bool connect_is_of_service(const char *socket)
{
    return strcmp(socket, ADDRESS_SHARED) == 0 ||
           strncmp(socket, ADDRESS_USERS "/", sizeof ADDRESS_USERS) == 0;
}

int connect_liveness_ms(int64_t timeout_ms)
{
    return timeout_ms ? (int)MIN(MAX(timeout_ms, CONNECT_LIVENESS_MIN_MS), INT_MAX) : 0;
}

int connect_daemon_within(const struct cli *cli, int64_t timeout_ms, kvc_client **out)
{
    kvc_client *client = *out = kvc_new();
    kvc_set_timeout(client, connect_liveness_ms(timeout_ms));
    int r = kvc_connect(client, cli->socket);
    if (r >= 0)
        return 0;
    if (r == -EREMOTEIO || r == -ENOMEM || r == -ETIMEDOUT)
        return output_fail(EXIT_FAILURE, "%s", kvc_error(client));
    if (connect_named(cli))
        return output_fail(EXIT_NO_DAEMON, "%s; is the daemon running?", kvc_error(client));
    if (connect_has_service())
        return output_fail(EXIT_NO_DAEMON, "%s; `kvctl doctor` may say why", kvc_error(client));

    struct error error;
    if ((r = connect_private(client, connect_liveness_ms(timeout_ms), &error)) < 0)
        return output_fail(r == -ETIMEDOUT ? EXIT_FAILURE : EXIT_NO_DAEMON,
                           "cannot start a daemon: %s", error.message);
    return 0;
}

int connect_daemon(const struct cli *cli, kvc_client **out)
{
    return connect_daemon_within(cli, 0, out);
}

/* Warns when a plain `kvctl pull` would write to a cache that the daemon does not read. */
char *connect_pull_advice(const kvc_client *client, const char *message)
{
    CLEANUP(freep) char *cache = hub_cache_folder();
    const char *theirs = string_of(kvc_greeting(client), "hub_cache");
    if (bool_of(kvc_greeting(client), "shared") && strstr(message, "has no model"))
        return xasprintf(
            "its administrator can add one, by `kvctl pull%s` and `model` in kvserved.conf",
            strcmp(theirs, SERVICE_MODELS) == 0 ? " --system" : "");
    if (!strstr(message, "kvctl pull") || !*theirs || strcmp(cache, theirs) == 0)
        return NULL;
    if (strcmp(theirs, SERVICE_MODELS) == 0)
        return xstrdup("the service has its own models: an administrator must pull with --system");
    if (bool_of(kvc_greeting(client), "shared"))
        return xasprintf("this shared daemon's models are in %s: its administrator must pull them",
                         theirs);
    return xasprintf("the daemon started with another cache than %s; `kvctl stop` ends it", cache);
}

int connect_report(const kvc_client *client, int result, const kvc_event *last)
{
    const kvc_value *keys = kvc_event_value(last);
    const char *code = string_of(keys, "code");
    output_end_progress();
    if (*string_of(keys, "warning"))
        output_note("warning: %s", string_of(keys, "warning"));
    if (result >= 0 && !*code)
        return 0;
    output_note("%s", *code ? string_of(keys, "message") : kvc_error(client));
    if (strcmp(code, "not_found") == 0) {
        CLEANUP(freep) char *advice = connect_pull_advice(client, string_of(keys, "message"));
        if (advice)
            output_note("%s", advice);
    }
    if (strcmp(code, "busy") == 0)
        return EXIT_BUSY;
    return result == -ECONNRESET ? EXIT_NO_DAEMON : EXIT_FAILURE;
}

/* The daemon has no estimate until some request has finished. */
static void show_queue_position(int64_t position, int64_t wait_ms)
{
    if (wait_ms > 0)
        output_progress("number %" PRId64 " in the queue, about %s to wait", position,
                        output_duration(MAX(wait_ms, 100)).text);
    else
        output_progress("number %" PRId64 " in the queue", position);
}

int connect_show_progress(const kvc_event *event, void *unused)
{
    const kvc_value *keys = kvc_event_value(event);
    if (strcmp(kvc_event_name(event), "queued") == 0)
        show_queue_position(int_of(keys, "position"), int_of(keys, "wait_ms"));
    else if (strcmp(kvc_event_name(event), "progress") == 0)
        output_progress("reading the prompt: %" PRId64 " of %" PRId64 " tokens",
                        int_of(keys, "computed_tokens"), int_of(keys, "prompt_tokens"));
    return 0;
}

int connect_collect_ids(const kvc_event *event, void *tokens)
{
    const kvc_value *ids = event_get(event, "tokens");
    for (size_t i = 0; i < kvc_value_size(ids); i++)
        tokens_add(tokens, (int32_t)kvc_value_int(kvc_value_at(ids, i)));
    return 0;
}

int connect_call(const struct cli *cli, kvc_request *request, kvc_callback *callback, void *context,
                 kvc_event **done)
{
    CLEANUP(kvc_freep) kvc_client *client = NULL;
    int status = connect_daemon(cli, &client);
    if (status)
        return status;
    int r = kvc_call(client, request, callback, context, done);
    return connect_report(client, r, *done);
}

int connect_print_text(const struct cli *cli, kvc_request *request)
{
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    int status = connect_call(cli, request, NULL, NULL, &done);
    if (status || cli->json)
        return status ?: json_print_event(done);
    const kvc_value *text = event_get(done, "text");
    return output_write(kvc_value_string(text), kvc_value_size(text));
}

int connect_plan(kvc_client *client, const char *model, kvc_event **last)
{
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("plan");
    kvc_request_add_string(request, "model", model);
    return kvc_call(client, request, NULL, NULL, last);
}

char *connect_model(const char *ref)
{
    if (!(ref = ref ?: file_env("KVSERVED_MODEL")))
        return NULL;
    /* The daemon's working directory differs from ours. */
    CLEANUP(freep) char *here = *ref != '/' && file_exists(ref) ? getcwd(NULL, 0) : NULL;
    return here ? xasprintf("%s/%s", here, ref) : xstrdup(ref);
}

void connect_add_model(kvc_request *request, const char *ref)
{
    CLEANUP(freep) char *model = connect_model(ref);
    if (model)
        kvc_request_add_string(request, "model", model);
}
