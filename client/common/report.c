#include "client/common/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/base/units.h"

static int64_t count_of(const kvc_value *result, const char *key)
{
    return int_of(kvc_value_get(result, "usage"), key);
}

static double time_of(const kvc_value *result, const char *key)
{
    return kvc_value_double(kvc_value_get(kvc_value_get(result, "timing"), key));
}

double report_speed(const kvc_value *result)
{
    double ms = time_of(result, "total_ms") - time_of(result, "first_token_ms");
    int64_t n_output = count_of(result, "output_tokens");
    return n_output > 1 && ms > 0 ? (double)(n_output - 1) * 1e3 / ms : 0;
}

static void print_usage(const kvc_value *result)
{
    fprintf(stderr,
            "%" PRId64 " tokens in (%" PRId64 " cached), %" PRId64 " out; the first after %.0f ms",
            count_of(result, "prompt_tokens"), count_of(result, "cached_tokens"),
            count_of(result, "output_tokens"), time_of(result, "first_token_ms"));
    if (report_speed(result) > 0)
        fprintf(stderr, ", then %.1f a second", report_speed(result));
    if (count_of(result, "drafted_tokens"))
        fprintf(stderr, "; %" PRId64 " of %" PRId64 " drafted tokens accepted",
                count_of(result, "accepted_tokens"), count_of(result, "drafted_tokens"));
    fprintf(stderr, "; seed %" PRId64 "\n", int_of(result, "seed"));
}

static void print_snippet(const kvc_value *explain, const char *key)
{
    const kvc_value *text = kvc_value_get(explain, key);
    CLEANUP(buf_free) struct buf line = {0};
    output_escape(&line, kvc_value_string(text), kvc_value_size(text), OUTPUT_ONE_LINE);
    fprintf(stderr, "  %-7s \"%s\"\n", key, buf_string(&line));
}

static void print_explanation(const kvc_value *explain)
{
    fprintf(stderr,
            "prompt tokens: %" PRId64 " from the pool, %" PRId64 " from RAM, %" PRId64
            " from disk, %" PRId64 " computed\n",
            int_of(explain, "pool_tokens"), int_of(explain, "ram_tokens"),
            int_of(explain, "disk_tokens"), int_of(explain, "computed_tokens"));
    const char *reason = string_of(explain, "reason");
    int64_t position = int_of(explain, "position");
    fprintf(stderr, "%s: ", reason);
    if (strcmp(reason, "hit") == 0) {
        fputs("all that had been computed before was reused\n", stderr);
    } else if (strcmp(reason, "new") == 0) {
        fputs("there is no earlier prompt to compare with\n", stderr);
    } else if (strcmp(reason, "evicted") == 0) {
        fprintf(stderr,
                "the first %" PRId64 " tokens had been computed before, but some were evicted or "
                "cleared, or were made with another model or settings\n",
                position);
    } else if (strcmp(reason, "no_snapshot") == 0) {
        fprintf(stderr,
                "the first %" PRId64 " tokens matched, but this model resumes only from a "
                "snapshot, and none was near\n",
                position);
    } else if (strcmp(reason, "differs") == 0) {
        fprintf(stderr, "it leaves the nearest earlier prompt at token %" PRId64 "\n", position);
        print_snippet(explain, "earlier");
        print_snippet(explain, "now");
    } else {
        fputs("the cache was not used\n", stderr);
    }
}

bool report_length_limit(const kvc_value *result, int64_t max_tokens, struct error *out)
{
    int64_t n_prompt = count_of(result, "prompt_tokens"),
            n_output = count_of(result, "output_tokens");
    int64_t context = int_of(result, "context_tokens");
    bool by_context = n_output != max_tokens && n_prompt + n_output >= context;
    if (by_context)
        error_format(out,
                     "the reply was cut off at token %" PRId64 ", by the end of the context, of "
                     "which the prompt takes %" PRId64 " tokens; shorten the prompt or raise "
                     "kvserved's --context%s",
                     n_output, n_prompt, max_tokens ? "" : ", or set a limit of your own with -n");
    else
        error_format(out, "the reply was cut off at token %" PRId64 ", by %s", n_output,
                     max_tokens ? "--max-tokens" : "the model's own limit, which -n replaces");
    return by_context && !max_tokens;
}

int report_reply(const struct cli *cli, const kvc_value *result)
{
    const kvc_value *tokens = kvc_value_get(result, "tokens");
    const kvc_value *logprobs = kvc_value_get(result, "logprobs");
    for (size_t i = 0; !cli->json && i < kvc_value_size(logprobs); i++)
        fprintf(stderr, "%" PRId64 "\t%.9g\n", kvc_value_int(kvc_value_at(tokens, i)),
                kvc_value_double(kvc_value_at(logprobs, i)));
    if (cli_value(cli, FLAG_USAGE))
        print_usage(result);
    if (!cli->json && kvc_value_size(kvc_value_get(result, "explain")))
        print_explanation(kvc_value_get(result, "explain"));
    if (count_of(result, "truncated_tokens"))
        output_note("the prompt was cut by %" PRId64 " tokens, to %" PRId64,
                    count_of(result, "truncated_tokens"), count_of(result, "prompt_tokens"));

    const char *finish = string_of(result, "finish");
    if (strcmp(finish, "timeout") == 0)
        return output_fail(EXIT_FAILURE, "timed out after %s%s", cli_value(cli, FLAG_TIMEOUT),
                           *string_of(result, "session") ? "; the session is unchanged" : "");
    if (strcmp(finish, "length") != 0)
        return 0;
    struct error cut;
    bool fails = report_length_limit(
        result, strtoll(cli_value(cli, FLAG_MAX_TOKENS) ?: "0", NULL, 10), &cut);
    output_note("%s", cut.message);
    fails |= settings_need_whole_reply(cli) || kvc_value_get(result, "tool_calls");
    return fails ? EXIT_FAILURE : 0;
}

static void add_tier(struct buf *out, const char *label, const kvc_value *tier)
{
    int64_t n_pages = int_of(tier, "pages"), budget = int_of(tier, "budget_bytes");
    if (budget)
        buf_printf(out, "  %-9s %" PRId64 " page%s, %s of %s\n", label, n_pages, plural(n_pages),
                   units_size(int_of(tier, "bytes")).text, units_size(budget).text);
    else
        buf_printf(out, "  %-9s off\n", label);
}

void report_add_tiers(struct buf *out, const kvc_value *tiers)
{
    add_tier(out, "RAM tier", kvc_value_get(tiers, "ram"));
    add_tier(out, "disk tier", kvc_value_get(tiers, "disk"));
}

void report_add_load(struct buf *out, const kvc_value *status)
{
    buf_printf(out,
               "  requests  %" PRId64 " running, %" PRId64 " waiting, %" PRId64 " preemptions\n",
               int_of(status, "running"), int_of(status, "waiting"), int_of(status, "preemptions"));
}

void report_add_tenant_load(struct table *table, const kvc_value *tenant)
{
    table_add(table, "%s", string_of(tenant, "name"));
    table_add(table, "%" PRId64, int_of(tenant, "running"));
    table_add(table, "%" PRId64, int_of(tenant, "waiting"));
}

void report_add_tenant_usage(struct table *table, const kvc_value *tenant)
{
    static const char *const sizes[] = {"pool_bytes", "pinned_bytes", "ram_bytes", "disk_bytes"};
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
        table_add(table, "%s", units_size(int_of(tenant, sizes[i])).text);
    table_add(table, "%" PRId64, int_of(tenant, "connections"));
    table_add(table, "%" PRId64, int_of(tenant, "weight"));
}
