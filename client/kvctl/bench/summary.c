#include "client/kvctl/bench/summary.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "client/common/table.h"
#include "client/kvctl/bench/results.h"
#include "common/base/units.h"

/* Names and messages may come from a file, so they are escaped. */
PRINTF(2, 3) static void add_line(struct buf *out, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    output_escape(out, text, strlen(text), OUTPUT_ONE_LINE);
    buf_add_string(out, "\n");
}

static void add_metric(struct table *table, struct json_object *entry, const char *pointer)
{
    table_add(table, "%s", metric_text(metric_at(entry, pointer)).text);
}

static void add_whole(struct table *table, double metric, const char *unit)
{
    if (isnan(metric))
        table_add(table, "-");
    else
        table_add(table, "%.0f%s", metric, unit);
}

static void add_size(struct table *table, double bytes)
{
    table_add(table, "%s", bytes > 0 ? units_size((uint64_t)bytes).text : "-");
}

static void add_slo(struct json_object *results, struct buf *out)
{
    static const char *const slo[][2] = {
        {"/settings/targets/first_token_ms", "to the first token"},
        {"/settings/targets/inter_token_ms", "between tokens"},
        {"/settings/targets/end_to_end_ms", "in all"},
    };
    const char *joint = " within";
    buf_add_string(out, "GOOD/S and MET count requests done");
    for (size_t i = 0; i < ARRAY_SIZE(slo); i++) {
        double ms = metric_at(results, slo[i][0]);
        if (isnan(ms))
            continue;
        buf_printf(out, "%s %.0f ms %s", joint, ms, slo[i][1]);
        joint = ",";
    }
    buf_add_string(out, ".\n");
}

static void add_throughput(struct json_object *results, struct buf *out)
{
    bool has_gpu = *string_at(results, "/machine/gpu/name");
    CLEANUP(table_free)
    struct table table = {.headings = {"CELL", ">DONE", ">ERROR", ">TIMEOUT", ">CUT", ">IN/S",
                                       ">OUT/S", ">GOOD/S", ">MET", ">HITS", ">PEAK KV",
                                       has_gpu ? ">PEAK GPU" : NULL}};
    struct json_object *entry;
    for (size_t i = 0; (entry = results_at(results, i)); i++) {
        if (!is_measured(entry))
            continue;
        table_add(&table, "%s", cell_name(results_cell(entry)).text);
        add_whole(&table, metric_at(entry, "/requests/done"), "");
        add_whole(&table, metric_at(entry, "/requests/error"), "");
        add_whole(&table, metric_at(entry, "/requests/timeout"), "");
        add_whole(&table, metric_at(entry, "/requests/cut"), "");
        add_metric(&table, entry, "/throughput/prompt_tokens");
        add_metric(&table, entry, OUTPUT_RATE);
        add_metric(&table, entry, "/goodput/requests");
        add_whole(&table, 100 * metric_at(entry, "/goodput/share"), "%");
        add_whole(&table, 100 * metric_at(entry, "/hit_rate"), "%");
        add_size(&table, metric_at(entry, "/peak_kv_bytes"));
        if (has_gpu)
            add_size(&table, metric_at(entry, "/peak_gpu_bytes"));
    }
    buf_add_string(out, "\nA cell is a workload, its context x its concurrency. IN/S and OUT/S "
                        "are tokens a second.\n");
    add_slo(results, out);
    table_format(&table, out);
}

static struct metric_text time_text(struct json_object *times, const char *pointer)
{
    double ms = metric_at(times, pointer);
    const char *bound = metric_at(times, "/unfinished") > 0 ? ">" : "";
    struct metric_text out = {"-"};
    if (ms >= 9999.5)
        snprintf(out.text, sizeof out.text, "%s%.0fs", bound, ms / 1e3);
    else if (ms >= 0)
        snprintf(out.text, sizeof out.text, "%s%.*f", bound, ms < 9.95, ms);
    return out;
}

static void add_latency(struct json_object *results, struct buf *out)
{
    static const char *const keys[] = {"queue_ms", "first_token_ms", "inter_token_ms",
                                       "end_to_end_ms"};
    CLEANUP(table_free)
    struct table table = {
        .headings = {"CELL", ">QUEUE", ">FIRST TOKEN", ">INTER-TOKEN", ">END TO END"}};
    table_add(&table, " ");
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        table_add(&table, "p50   p95   p99");
    struct json_object *entry;
    for (size_t i = 0; (entry = results_at(results, i)); i++) {
        if (!is_measured(entry))
            continue;
        table_add(&table, "%s", cell_name(results_cell(entry)).text);
        for (size_t j = 0; j < ARRAY_SIZE(keys); j++) {
            struct json_object *times = json_get(entry, keys[j]);
            table_add(&table, "%5s %5s %5s", time_text(times, "/p50").text,
                      time_text(times, "/p95").text, time_text(times, "/p99").text);
        }
    }
    buf_add_string(out, "\nMilliseconds. p95 needs 20 samples and p99 100; > is a lower bound, "
                        "since some never got so far.\n");
    table_format(&table, out);
}

static void add_gains(struct json_object *results, struct buf *out)
{
    CLEANUP(table_free)
    struct table table = {.headings = {"TECHNIQUE", "BASELINE", ">OUT/S", ">WITH IT", ">GAIN",
                                       ">FIRST TOKEN", ">WITH IT", ">PADDING"}};
    struct json_object *entry;
    for (size_t i = 0; (entry = results_at(results, i)); i++) {
        struct json_object *with = results_counterpart(results, entry);
        if (!with)
            continue;
        double gain = metric_at(entry, "/gain");
        table_add(&table, "%s", techniques[results_cell(entry).baseline].name);
        table_add(&table, "%s", cell_name(results_cell(entry)).text);
        add_metric(&table, entry, OUTPUT_RATE);
        add_metric(&table, with, OUTPUT_RATE);
        table_add(&table, "%s%s", metric_text(gain).text, isnan(gain) ? "" : "x");
        table_add(&table, "%s", time_text(json_get(entry, "first_token_ms"), "/p50").text);
        table_add(&table, "%s", time_text(json_get(with, "first_token_ms"), "/p50").text);
        add_whole(&table, 100 * metric_at(entry, "/padding"), "%");
    }
    if (table.n_cells == 0)
        return;
    buf_add_string(out, "\nWhat each technique gains. PADDING is the share of a static batch that "
                        "padding would waste.\n");
    table_format(&table, out);
}

static void add_notes(struct json_object *results, struct buf *out)
{
    CLEANUP(buf_free) struct buf notes = {0};
    bool any_cut = false;
    struct json_object *entry;
    for (size_t i = 0; (entry = results_at(results, i)); i++) {
        struct cell_name name = cell_name(results_cell(entry));
        double n_preemptions = metric_at(entry, "/preemptions");
        if (!is_measured(entry))
            add_line(&notes, "%s: skipped: %s", name.text, string_at(entry, "/skipped"));
        if (*string_at(entry, "/first_error"))
            add_line(&notes, "%s: error: %s", name.text, string_at(entry, "/first_error"));
        if (n_preemptions > 0)
            add_line(&notes, "%s: %.0f preemption%s", name.text, n_preemptions,
                     plural((int64_t)n_preemptions));
        any_cut |= metric_at(entry, "/requests/cut") > 0;
    }
    if (any_cut)
        add_line(&notes, "Requests were cut where a cell's time ran out; --time gives it more.");
    if (*string_at(results, "/stopped"))
        add_line(&notes, "The run stopped early: %s.", string_at(results, "/stopped"));
    if (notes.size)
        buf_printf(out, "\n%s", notes.data);
}

void summary_format(struct json_object *results, struct buf *out)
{
    CLEANUP(freep) char *caption = results_caption(results);
    add_line(out, "%s", caption);
    if (results_count_measured(results) > 0) {
        add_throughput(results, out);
        add_latency(results, out);
        add_gains(results, out);
    }
    add_notes(results, out);
}
