#include "client/top/view.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "client/common/report.h"
#include "client/common/table.h"
#include "common/base/alloc.h"
#include "common/base/units.h"

struct percent_text {
    char text[48];
};

static struct percent_text percent(double share)
{
    struct percent_text out = {"-"};
    if (!isnan(share))
        snprintf(out.text, sizeof out.text, "%.0f%%", 100 * share);
    return out;
}

static void add_pool(struct buf *out, const kvc_value *status)
{
    static const char *const kinds[] = {"active", "pinned", "cached"};
    const kvc_value *models = kvc_value_get(status, "models");
    buf_add_string(out, "  KV pool  ");
    for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
        int64_t bytes = 0;
        for (size_t i = 0; i < kvc_value_size(models); i++) {
            const kvc_value *kv = kvc_value_get(kvc_value_at(models, i), "kv");
            bytes += int_of(kv, kinds[kind]) * int_of(kv, "page_bytes");
        }
        buf_printf(out, " %s %s,", units_size(bytes).text, kinds[kind]);
    }
    buf_printf(out, " of %s\n", units_size(int_of(status, "kv_memory_bytes")).text);
}

static void add_summary(struct buf *out, struct period period)
{
    const kvc_value *status = period.now, *gpu = kvc_value_get(status, "device");
    int64_t n_models = (int64_t)kvc_value_size(kvc_value_get(status, "models"));
    struct rates rates = rates_of_all(period);
    buf_printf(out, "kvserved %s on %s (%s), up %s, %" PRId64 " model%s loaded\n",
               string_of(status, "version"), string_of(status, "backend"), string_of(status, "isa"),
               output_duration(int_of(status, "uptime_ms")).text, n_models, plural(n_models));
    report_add_load(out, status);
    buf_printf(out, "  tokens/s  %.0f in, %.0f out, in %.0f steps\n", rates.prompt, rates.output,
               rates_steps(period));
    if (gpu)
        buf_printf(out, "  card      %s busy, %s\n", percent(rates_busy(period)).text,
                   string_of(gpu, "name"));
    buf_printf(out, "  hit rate  %s now, %s since the start\n", percent(rates.hits).text,
               percent(rates_of_all((struct period){.now = status}).hits).text);
    add_pool(out, status);
    report_add_tiers(out, kvc_value_get(status, "tiers"));
}

static int compare_tenants(const void *left, const void *right)
{
    const kvc_value *a = *(const kvc_value *const *)left, *b = *(const kvc_value *const *)right;
    return (int)(int_of(b, "requests") - int_of(a, "requests"))
               ?: strcmp(string_of(a, "name"), string_of(b, "name"));
}

/* The busiest tenants and fastest-changing columns come first, since the screen clips the rest. */
static void add_tenants(struct buf *out, struct period period)
{
    const kvc_value *tenants = kvc_value_get(period.now, "tenants");
    size_t n = kvc_value_size(tenants);
    CLEANUP(freep) const kvc_value **order = xcalloc(n + 1, sizeof(const kvc_value *));
    for (size_t i = 0; i < n; i++)
        order[i] = kvc_value_at(tenants, i);
    qsort(order, n, sizeof(const kvc_value *), compare_tenants);

    CLEANUP(table_free)
    struct table table = {
        .headings = {"TENANT", ">RUN", ">WAIT", ">IN/S", ">OUT/S", ">HITS", TENANT_HEADINGS}};
    for (size_t i = 0; i < n; i++) {
        struct rates rates = rates_of_tenant(period, order[i]);
        report_add_tenant_load(&table, order[i]);
        table_add(&table, "%.0f", rates.prompt);
        table_add(&table, "%.0f", rates.output);
        table_add(&table, "%s", percent(rates.hits).text);
        report_add_tenant_usage(&table, order[i]);
    }
    table_format(&table, out);
}

static void add_requests(struct buf *out, const kvc_value *requests)
{
    CLEANUP(table_free)
    struct table table = {
        .headings = {"TENANT", "OP", "STATE", "PRIORITY", ">AGE", ">IN", ">OUT", "MODEL"}};
    for (size_t i = 0; i < kvc_value_size(requests); i++) {
        const kvc_value *request = kvc_value_at(requests, i);
        table_add(&table, "%s", string_of(request, "tenant"));
        table_add(&table, "%s", string_of(request, "op"));
        table_add(&table, "%s", string_of(request, "state"));
        table_add(&table, "%s", string_of(request, "priority"));
        table_add(&table, "%s", output_duration(int_of(request, "age_ms")).text);
        table_add(&table, "%" PRId64, int_of(request, "prompt_tokens"));
        table_add(&table, "%" PRId64, int_of(request, "output_tokens"));
        table_add(&table, "%s", string_of(request, "model"));
    }
    table_format(&table, out);
}

void view_free(struct view *view)
{
    buf_free(&view->summary);
    buf_free(&view->tenants);
    buf_free(&view->requests);
}

void view_fill(struct view *view, struct period period)
{
    view_free(view);
    add_summary(&view->summary, period);
    add_tenants(&view->tenants, period);
    add_requests(&view->requests, kvc_value_get(period.now, "requests"));
}
