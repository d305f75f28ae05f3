/* kvctl status: what the daemon is doing. */
#include <inttypes.h>

#include "base/units.h"
#include "client/kvctl/commands.h"
#include "client/kvctl/connect.h"
#include "client/kvctl/json.h"

static const struct usage usage = {"status",
                                   .summary = "Shows the daemon, its load and its models."};

static int64_t number(const kvc_value *map, const char *key)
{
    return kvc_value_int(kvc_value_get(map, key));
}

static const char *string(const kvc_value *map, const char *key)
{
    return kvc_value_string(kvc_value_get(map, key)) ?: "?";
}

static void describe_model(struct buf *out, const kvc_value *model)
{
    const kvc_value *kv = kvc_value_get(model, "kv");
    buf_printf(out, "\n%s\n", string(model, "name"));
    buf_printf(out, "  model     %s, %s of weights, a context of %" PRId64 "\n",
               string(model, "architecture"), units_size(number(model, "weight_bytes")).text,
               number(model, "context"));
    buf_printf(
        out, "  KV pages  %" PRId64 " active, %" PRId64 " cached, %" PRId64 " free; %s committed\n",
        number(kv, "active"), number(kv, "cached"), number(kv, "free"),
        units_size(number(kv, "committed_bytes")).text);
}

static int print_status(const kvc_value *status)
{
    CLEANUP(buf_free) struct buf out = {0};
    buf_printf(&out, "kvserved %s, pid %" PRId64 ", on %s\n", string(status, "version"),
               number(status, "pid"), string(status, "socket"));
    buf_printf(&out, "  back end  %s (%s), %" PRId64 " threads, %s weights, up to %s of KV\n",
               string(status, "backend"), string(status, "isa"), number(status, "threads"),
               string(status, "weights"), units_size(number(status, "kv_memory_bytes")).text);
    buf_printf(&out,
               "  requests  %" PRId64 " running, %" PRId64 " waiting, %" PRId64 " preemptions\n",
               number(status, "running"), number(status, "waiting"), number(status, "preemptions"));
    const kvc_value *card = kvc_value_get(status, "device");
    if (card)
        buf_printf(&out, "  card      %s, %s, busy %.1f%% of the time\n", string(card, "name"),
                   units_size(number(card, "memory_bytes")).text,
                   100 * kvc_value_double(kvc_value_get(card, "busy")));
    buf_printf(&out, "  default   %s\n", string(status, "model"));
    const kvc_value *models = kvc_value_get(status, "models");
    for (size_t i = 0; i < kvc_value_size(models); i++)
        describe_model(&out, kvc_value_at(models, i));
    return output_buf(&out);
}

int status_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("status");
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    if ((status = connect_call(&cli, request, NULL, NULL, &done)))
        return status;
    return cli.json ? json_print_event(done) : print_status(kvc_event_value(done));
}
