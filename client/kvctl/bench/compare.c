#include "client/kvctl/bench/compare.h"

#include "client/common/table.h"
#include "client/kvctl/bench/results.h"
#include "common/base/alloc.h"

static const struct {
    const char *group, *key;
    const char *label; /* NULL if it is left out of the table */
} measures[] = {
    {"throughput", "output_tokens", "tokens out/s"},
    {"throughput", "prompt_tokens", NULL},
    {"throughput", "requests", NULL},
    {"goodput", "requests", "good requests/s"},
    {"queue_ms", "p50", NULL},
    {"queue_ms", "p95", NULL},
    {"queue_ms", "p99", NULL},
    {"first_token_ms", "p50", "first token p50, ms"},
    {"first_token_ms", "p95", "first token p95, ms"},
    {"first_token_ms", "p99", NULL},
    {"inter_token_ms", "p50", "inter-token p50, ms"},
    {"inter_token_ms", "p95", NULL},
    {"inter_token_ms", "p99", "inter-token p99, ms"},
    {"end_to_end_ms", "p50", "end to end p50, ms"},
    {"end_to_end_ms", "p95", NULL},
    {"end_to_end_ms", "p99", NULL},
};

static void put_difference(struct json_object *differences, const char *group, const char *key,
                           struct json_object *old, struct json_object *new)
{
    struct json_object *before = json_get(json_get(old, group), key);
    struct json_object *after = json_get(json_get(new, group), key);
    if (json_object_equal(before, after))
        return;
    CLEANUP(freep) char *name = xasprintf("%s.%s", group, key);
    struct json_object *difference = put_object(differences, name);
    json_object_object_add(difference, "old", json_object_get(before));
    json_object_object_add(difference, "new", json_object_get(after));
}

static void put_differences(struct json_object *differences, struct json_object *old,
                            struct json_object *new)
{
    static const char *const groups[] = {"machine", "daemon", "model", "settings"};
    for (size_t i = 0; i < 2 * ARRAY_SIZE(groups); i++) {
        struct json_object *group = json_get(i % 2 ? new : old, groups[i / 2]);
        if (!json_object_is_type(group, json_type_object))
            continue;
        json_object_object_foreach (group, key, value) {
            (void)value;
            put_difference(differences, groups[i / 2], key, old, new);
        }
    }
}

/* With unfinished requests a latency is only a lower bound, so it is not compared. */
static double measure_of(struct json_object *entry, size_t index)
{
    struct json_object *group = json_get(entry, measures[index].group);
    CLEANUP(freep) char *pointer = xasprintf("/%s", measures[index].key);
    return metric_at(group, "/unfinished") > 0 ? NAN : metric_at(group, pointer);
}

static void put_measures(struct json_object *entry, struct json_object *old,
                         struct json_object *new)
{
    for (size_t i = 0; i < ARRAY_SIZE(measures); i++) {
        const char *name = measures[i].group;
        struct json_object *group = json_get(entry, name) ?: put_object(entry, name);
        struct json_object *pair = put_object(group, measures[i].key);
        put_metric(pair, "old", measure_of(old, i));
        put_metric(pair, "new", measure_of(new, i));
        put_metric(pair, "ratio", ratio(measure_of(new, i), measure_of(old, i)));
    }
}

static void put_unmatched(struct json_object *names, struct json_object *run,
                          struct json_object *other)
{
    struct json_object *entry;
    for (size_t i = 0; (entry = results_at(run, i)); i++) {
        struct cell cell = results_cell(entry);
        if (is_measured(entry) && !results_find(other, cell))
            json_object_array_add(names, json_object_new_string(cell_name(cell).text));
    }
}

struct json_object *compare_runs(struct json_object *old, struct json_object *new)
{
    struct json_object *comparison = json_object_new_object(), *entry;
    put_differences(put_object(comparison, "differences"), old, new);
    put_array(comparison, "cells");
    for (size_t i = 0; (entry = results_at(old, i)); i++) {
        struct json_object *match = results_find(new, results_cell(entry));
        if (is_measured(entry) && match)
            put_measures(results_add(comparison, results_cell(entry)), entry, match);
    }
    put_unmatched(put_array(comparison, "only_old"), old, new);
    put_unmatched(put_array(comparison, "only_new"), new, old);
    return comparison;
}

static void add_value(struct table *table, struct json_object *value)
{
    if (!value || json_object_is_type(value, json_type_string))
        table_add(table, "%s", json_object_get_string(value) ?: "");
    else
        table_add(table, "%s", json_quote(value).text);
}

static void add_differences(struct json_object *differences, struct buf *out)
{
    CLEANUP(table_free) struct table table = {.headings = {"WHAT DIFFERS", "OLD", "NEW"}};
    json_object_object_foreach (differences, name, difference) {
        table_add(&table, "%s", name);
        add_value(&table, json_get(difference, "old"));
        add_value(&table, json_get(difference, "new"));
    }
    if (table.n_cells)
        table_format(&table, out);
    else
        buf_add_string(out, "The machine, daemon, model and settings are the same.\n");
}

static void add_rows(struct table *table, struct json_object *entry)
{
    struct cell_name name = cell_name(results_cell(entry));
    for (size_t i = 0; i < ARRAY_SIZE(measures); i++) {
        struct json_object *pair = json_get(json_get(entry, measures[i].group), measures[i].key);
        double old = metric_at(pair, "/old"), new = metric_at(pair, "/new");
        if (!measures[i].label || (isnan(old) && isnan(new)))
            continue;
        table_add(table, "%s", i == 0 ? name.text : " ");
        table_add(table, "%s", measures[i].label);
        table_add(table, "%s", metric_text(old).text);
        table_add(table, "%s", metric_text(new).text);
        if (isnan(metric_at(pair, "/ratio")))
            table_add(table, "-");
        else
            table_add(table, "%+.1f%%", 100 * (metric_at(pair, "/ratio") - 1));
    }
}

static void add_unmatched(struct json_object *names, const char *run, struct buf *out)
{
    for (size_t i = 0; i < json_length(names); i++)
        buf_printf(out, "%s%s: only in the %s run\n", i ? "" : "\n",
                   json_object_get_string(json_object_array_get_idx(names, i)), run);
}

void compare_format(struct json_object *comparison, struct buf *out)
{
    CLEANUP(table_free)
    struct table table = {.headings = {"CELL", "FIGURE", ">OLD", ">NEW", ">CHANGE"}};
    struct json_object *entry;
    for (size_t i = 0; (entry = results_at(comparison, i)); i++)
        add_rows(&table, entry);
    add_differences(json_get(comparison, "differences"), out);
    buf_add_string(out, "\n");
    table_format(&table, out);
    add_unmatched(json_get(comparison, "only_old"), "old", out);
    add_unmatched(json_get(comparison, "only_new"), "new", out);
}
