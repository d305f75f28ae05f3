#include "daemon/ops/metrics.h"

#include <stdio.h>

#include "common/base/clock.h"
#include "daemon/ops/status.h"

static const char *const tier_names[] = {"pool", "ram", "disk"};

struct page_text {
    struct buf text;
    const struct request *request;
    const char *name; /* of the family that is being written */
};

static void start_family(struct page_text *page, const char *name, const char *type,
                         const char *help)
{
    page->name = name;
    buf_printf(&page->text, "# HELP kvserved_%s %s\n# TYPE kvserved_%s %s\n", name, help, name,
               type);
}

/* The tenant and the other label may each be NULL. */
static void add_sample(struct page_text *page, const char *suffix, const struct tenant *tenant,
                       const char *label, const char *label_value, double value)
{
    struct buf *text = &page->text;
    buf_printf(text, "kvserved_%s%s%s", page->name, suffix, tenant || label ? "{" : "");
    if (tenant) {
        buf_add_string(text, "tenant=\"");
        for (const char *at = tenant->name; *at; at++)
            buf_printf(text, "%s%c", strchr("\\\"", *at) ? "\\" : "", *at);
        buf_add_string(text, label ? "\"," : "\"");
    }
    if (label)
        buf_printf(text, "%s=\"%s\"", label, label_value);
    buf_printf(text, "%s %.15g\n", tenant || label ? "}" : "", value);
}

static void add_histogram(struct page_text *page, const struct tenant *tenant,
                          const struct histogram *histogram, double unit)
{
    uint64_t n = 0;
    for (int i = 0; i <= HISTOGRAM_BUCKETS; i++) {
        char bound[32] = "+Inf";
        if (i < HISTOGRAM_BUCKETS)
            snprintf(bound, sizeof bound, "%g", unit * (1 << i));
        add_sample(page, "_bucket", tenant, "le", bound, (double)(n += histogram->counts[i]));
    }
    add_sample(page, "_sum", tenant, NULL, NULL, histogram->sum * unit);
    add_sample(page, "_count", tenant, NULL, NULL, (double)n);
}

#define FOR_EACH_TENANT(tenant, page)                                              \
    list_for_each (struct tenant, tenant, &(page)->request->server->tenants, link) \
        if (request_may_see((page)->request, tenant))

#define FIELD(name) offsetof(struct metrics, name)

static void add_counted(struct page_text *page)
{
    static const char *const codes[] = {CODE_NAMES};
    static const struct {
        const char *name, *help;
        size_t offset;
        int n; /* counters, or 0 for a histogram */
        const char *label, *const *values;
    } families[] = {
        {"queue_seconds", "From arrival to admission.", .offset = FIELD(queue_ms)},
        {"first_token_seconds", "From arrival to the first token.",
         .offset = FIELD(first_token_ms)},
        {"inter_token_seconds", "Between a reply's tokens.", .offset = FIELD(inter_token_ms)},
        {"requests_total", "Requests that have ended in the engine.", FIELD(n_requests), .n = 1},
        {"prompt_tokens_total", "Their prompts' tokens.", FIELD(n_prompt_tokens), .n = 1},
        {"output_tokens_total", "Tokens of replies.", FIELD(n_output_tokens), .n = 1},
        {"drafted_tokens_total", "Guesses at tokens of replies.", FIELD(n_drafted_tokens), .n = 1},
        {"accepted_tokens_total", "Guesses that saved a step.", FIELD(n_accepted_tokens), .n = 1},
        {"cache_hit_tokens_total", "Prompt tokens that were not computed.", FIELD(n_hit_tokens),
         N_TIERS, "tier", tier_names},
        {"errors_total", "Error events.", FIELD(n_errors), N_CODES, "code", codes},
    };
    for (__typeof__(*families) *it = families; it < families + ARRAY_SIZE(families); it++) {
        start_family(page, it->name, it->n ? "counter" : "histogram", it->help);
        FOR_EACH_TENANT (tenant, page) {
            const void *field = (const char *)&tenant->metrics + it->offset;
            if (it->n == 0)
                add_histogram(page, tenant, field, 1e-3);
            for (int i = 0; i < it->n; i++)
                add_sample(page, "", tenant, it->label, it->label ? it->values[i] : NULL,
                           (double)((const uint64_t *)field)[i]);
        }
    }
}

static void add_gauges(struct page_text *page)
{
    const struct server *server = page->request->server;
    start_family(page, "connections", "gauge", "Open connections.");
    FOR_EACH_TENANT (tenant, page)
        add_sample(page, "", tenant, NULL, NULL, tenant->n_connections);
    start_family(page, "sequences", "gauge", "Requests in the engine.");
    FOR_EACH_TENANT (tenant, page) {
        struct tenant_usage usage = status_usage(server, tenant);
        add_sample(page, "", tenant, "state", "running", usage.n_running);
        add_sample(page, "", tenant, "state", "waiting", usage.n_waiting);
    }
    start_family(page, "cache_bytes", "gauge", "KV pages.");
    FOR_EACH_TENANT (tenant, page) {
        struct tenant_usage usage = status_usage(server, tenant);
        for (int tier = 0; tier < N_TIERS; tier++)
            add_sample(page, "", tenant, "tier", tier_names[tier], (double)usage.bytes[tier]);
    }
    start_family(page, "pinned_bytes", "gauge", "KV pages that hard pins hold.");
    FOR_EACH_TENANT (tenant, page)
        add_sample(page, "", tenant, NULL, NULL, (double)tenant->account.pinned_bytes);
}

static void add_engine(struct page_text *page)
{
    struct engine_status status = engine_status(page->request->server->engine, NULL);
    start_family(page, "batch_tokens", "histogram", "Tokens in a step.");
    add_histogram(page, NULL, &status.batch_tokens, 1);
    start_family(page, "batch_sequences", "histogram", "Sequences in a step.");
    add_histogram(page, NULL, &status.batch_seqs, 1);
    start_family(page, "evictions_total", "counter", "Cached pages that have left a pool.");
    add_sample(page, "", NULL, NULL, NULL, (double)status.n_evictions);
    start_family(page, "preemptions_total", "counter", "Running requests sent back to the queue.");
    add_sample(page, "", NULL, NULL, NULL, (double)status.n_preemptions);
    start_family(page, "busy_seconds_total", "counter", "Time spent in steps.");
    add_sample(page, "", NULL, NULL, NULL, (double)status.busy_ns / NS_PER_S);
}

static void answer(struct request *request)
{
    struct page_text page = {.request = request};
    add_counted(&page);
    add_gauges(&page);
    if (request->is_admin)
        add_engine(&page);
    struct writer done;
    connection_begin(&done, request_recipient(request), "done");
    writer_text(&done, "text", page.text.data, page.text.size);
    buf_free(&page.text);
    request_answer(request, &done);
}

const struct request_class metrics_class = {
    .need = NEED_STARTUP, .proceed = answer, .is_brief = true};
