/* `metrics`: counters and gauges in Prometheus's text format. A tenant is shown only its own. */
#include <stdio.h>

#include "common/base/clock.h"
#include "daemon/models/tenant_load.h"
#include "daemon/request/request.h"

static const char *const tier_names[] = {"pool", "ram", "disk"};

struct exposition {
    struct buf text;
    const struct request *request;
    const char *name; /* of the metric family that is being written */
};

static void start_family(struct exposition *out, const char *name, const char *type,
                         const char *help)
{
    out->name = name;
    buf_printf(&out->text, "# HELP kvserved_%s %s\n# TYPE kvserved_%s %s\n", name, help, name,
               type);
}

/* `tenant` and `label` may each be NULL. */
static void add_sample(struct exposition *out, const char *suffix, const struct tenant *tenant,
                       const char *label, const char *label_value, double value)
{
    struct buf *text = &out->text;
    buf_printf(text, "kvserved_%s%s%s", out->name, suffix, tenant || label ? "{" : "");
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

static void add_histogram(struct exposition *out, const struct tenant *tenant,
                          const struct histogram *histogram, double unit)
{
    uint64_t n = 0;
    for (int i = 0; i <= HISTOGRAM_BUCKETS; i++) {
        char bound[32] = "+Inf";
        if (i < HISTOGRAM_BUCKETS)
            snprintf(bound, sizeof bound, "%g", unit * (1 << i));
        add_sample(out, "_bucket", tenant, "le", bound, (double)(n += histogram->counts[i]));
    }
    add_sample(out, "_sum", tenant, NULL, NULL, histogram->sum * unit);
    add_sample(out, "_count", tenant, NULL, NULL, (double)n);
}

#define FOR_EACH_TENANT(tenant, out)                                              \
    list_for_each (struct tenant, tenant, &(out)->request->daemon->tenants, link) \
        if (request_may_see((out)->request, tenant))

#define FIELD(name) offsetof(struct metrics, name)

static void add_counters(struct exposition *out)
{
    static const char *const codes[] = {CODE_NAMES};
    static const struct {
        const char *name, *help;
        size_t offset;
        int n; /* of counters; 0 for a histogram */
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
        start_family(out, it->name, it->n ? "counter" : "histogram", it->help);
        FOR_EACH_TENANT (tenant, out) {
            const void *field = (const char *)&tenant->metrics + it->offset;
            if (it->n == 0)
                add_histogram(out, tenant, field, 1e-3);
            for (int i = 0; i < it->n; i++)
                add_sample(out, "", tenant, it->label, it->label ? it->values[i] : NULL,
                           (double)((const uint64_t *)field)[i]);
        }
    }
}

static void add_gauges(struct exposition *out)
{
    const struct daemon *daemon = out->request->daemon;
    start_family(out, "connections", "gauge", "Open connections.");
    FOR_EACH_TENANT (tenant, out)
        add_sample(out, "", tenant, NULL, NULL, tenant->n_connections);
    start_family(out, "sequences", "gauge", "Requests in the engine.");
    FOR_EACH_TENANT (tenant, out) {
        struct tenant_load load = tenant_load(daemon, tenant);
        add_sample(out, "", tenant, "state", "running", load.n_running);
        add_sample(out, "", tenant, "state", "waiting", load.n_waiting);
    }
    start_family(out, "cache_bytes", "gauge", "KV pages.");
    FOR_EACH_TENANT (tenant, out) {
        struct tenant_load load = tenant_load(daemon, tenant);
        for (int tier = 0; tier < N_TIERS; tier++)
            add_sample(out, "", tenant, "tier", tier_names[tier], (double)load.bytes[tier]);
    }
    start_family(out, "pinned_bytes", "gauge", "KV pages that hard pins hold.");
    FOR_EACH_TENANT (tenant, out)
        add_sample(out, "", tenant, NULL, NULL, (double)tenant->account.pinned_bytes);
}

static void add_engine(struct exposition *out)
{
    struct engine_status status = engine_status(out->request->daemon->engine, NULL);
    start_family(out, "batch_tokens", "histogram", "Tokens in a step.");
    add_histogram(out, NULL, &status.batch_tokens, 1);
    start_family(out, "batch_sequences", "histogram", "Sequences in a step.");
    add_histogram(out, NULL, &status.batch_seqs, 1);
    start_family(out, "evictions_total", "counter", "Cached pages that have left a pool.");
    add_sample(out, "", NULL, NULL, NULL, (double)status.n_evictions);
    start_family(out, "preemptions_total", "counter", "Running requests sent back to the queue.");
    add_sample(out, "", NULL, NULL, NULL, (double)status.n_preemptions);
    start_family(out, "busy_seconds_total", "counter", "Time spent in steps.");
    add_sample(out, "", NULL, NULL, NULL, (double)status.busy_ns / NS_PER_S);
}

static void answer(struct request *request)
{
    struct exposition out = {.request = request};
    add_counters(&out);
    add_gauges(&out);
    if (request->is_admin)
        add_engine(&out);
    struct writer done;
    request_begin(request, &done, "done");
    writer_text(&done, "text", out.text.data, out.text.size);
    buf_free(&out.text);
    request_answer(request, &done);
}

const struct operation metrics_op = {
    .name = "metrics",
    .need = NEED_STARTUP,
    .proceed = answer,
    .is_lightweight = true,
};
