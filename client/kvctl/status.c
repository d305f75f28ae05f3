/* kvctl status: what the daemon is doing. */
#include <inttypes.h>
#include <string.h>

#include "client/common/connect.h"
#include "client/common/json.h"
#include "client/common/report.h"
#include "client/kvctl/commands.h"
#include "common/base/units.h"

static const struct usage usage = {
    "status", .summary = "Shows the daemon, its load, its models and its tenants."};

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

static void describe_tenants(struct buf *out, const kvc_value *tenants)
{
    CLEANUP(table_free)
    struct table table = {
        .headings = {"TENANT", ">RUN", ">WAIT", ">IN", ">CACHED", ">OUT", TENANT_HEADINGS}};
    for (size_t i = 0; i < kvc_value_size(tenants); i++) {
        const kvc_value *tenant = kvc_value_at(tenants, i);
        report_add_tenant_load(&table, tenant);
        table_add(&table, "%" PRId64, int_of(tenant, "prompt_tokens"));
        table_add(&table, "%" PRId64, int_of(tenant, "cached_tokens"));
        table_add(&table, "%" PRId64, int_of(tenant, "output_tokens"));
        report_add_tenant_usage(&table, tenant);
    }
    buf_add_string(out, "\n");
    table_format(&table, out);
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
    report_add_load(&out, status);
    if (strcmp(string_of(status, "speculate"), "auto") == 0)
        buf_printf(&out, "  drafts    %" PRId64 " of %" PRId64 " tokens accepted\n",
                   int_of(status, "accepted_tokens"), int_of(status, "drafted_tokens"));
    else
        buf_add_string(&out, "  drafts    off\n");
    const kvc_value *gpu = kvc_value_get(status, "device");
    if (gpu)
        buf_printf(&out, "  card      %s, %s, busy %.1f%% of the time\n", string_of(gpu, "name"),
                   units_size(int_of(gpu, "memory_bytes")).text,
                   100 * kvc_value_double(kvc_value_get(gpu, "busy")));
    buf_printf(&out, "  default   %s\n", string_of(status, "model"));
    const kvc_value *available = kvc_value_get(status, "available");
    for (size_t i = 0; i < kvc_value_size(available); i++) {
        const char *name = kvc_value_string(kvc_value_at(available, i));
        if (name && strcmp(name, string_of(status, "model")) != 0)
            buf_printf(&out, "  also      %s\n", name);
    }
    const kvc_value *models = kvc_value_get(status, "models");
    for (size_t i = 0; i < kvc_value_size(models); i++)
        describe_model(&out, kvc_value_at(models, i));
    if (bool_of(status, "shared"))
        describe_tenants(&out, kvc_value_get(status, "tenants"));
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
