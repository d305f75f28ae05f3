/* kvctl status: what the daemon is doing. */
#include <inttypes.h>

#include "base/units.h"
#include "client/kvctl/commands.h"
#include "client/kvctl/connect.h"
#include "client/kvctl/json.h"
#include "client/kvctl/report.h"

static const struct usage usage = {"status",
                                   .summary = "Shows the daemon, its load and its models."};

static void describe_model(struct buf *out, const kvc_value *model)
{
    const kvc_value *kv = kvc_value_get(model, "kv");
    buf_printf(out, "\n%s\n", string_of(model, "name"));
    buf_printf(out, "  model     %s, %s of weights, a context of %" PRId64 "\n",
               string_of(model, "architecture"), units_size(int_of(model, "weight_bytes")).text,
               int_of(model, "context"));
    buf_printf(out,
               "  KV pages  %" PRId64 " active, %" PRId64 " pinned, %" PRId64 " cached, %" PRId64
               " free; %s committed\n",
               int_of(kv, "active"), int_of(kv, "pinned"), int_of(kv, "cached"), int_of(kv, "free"),
               units_size(int_of(kv, "committed_bytes")).text);
}

static int print_status(const kvc_value *status)
{
    CLEANUP(buf_free) struct buf out = {0};
    buf_printf(&out, "kvserved %s, pid %" PRId64 ", on %s\n", string_of(status, "version"),
               int_of(status, "pid"), string_of(status, "socket"));
    buf_printf(&out, "  back end  %s (%s), %" PRId64 " threads, %s weights\n",
               string_of(status, "backend"), string_of(status, "isa"), int_of(status, "threads"),
               string_of(status, "weights"));
    buf_printf(&out, "  KV pool   up to %s of %s pages, evicted by %s\n",
               units_size(int_of(status, "kv_memory_bytes")).text, string_of(status, "kv_type"),
               string_of(status, "eviction"));
    report_add_tiers(&out, kvc_value_get(status, "tiers"));
    buf_printf(&out,
               "  requests  %" PRId64 " running, %" PRId64 " waiting, %" PRId64 " preemptions\n",
               int_of(status, "running"), int_of(status, "waiting"), int_of(status, "preemptions"));
    const kvc_value *card = kvc_value_get(status, "device");
    if (card)
        buf_printf(&out, "  card      %s, %s, busy %.1f%% of the time\n", string_of(card, "name"),
                   units_size(int_of(card, "memory_bytes")).text,
                   100 * kvc_value_double(kvc_value_get(card, "busy")));
    buf_printf(&out, "  default   %s\n", string_of(status, "model"));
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
