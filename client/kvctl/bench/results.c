#include "client/kvctl/bench/results.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "client/common/input.h"
#include "common/base/units.h"

#define FORMAT "kvserved-bench"

enum { FORMAT_VERSION = 1 };

struct json_object *results_new(void)
{
    struct json_object *results = json_object_new_object();
    put_string(results, "format", FORMAT);
    put_int(results, "version", FORMAT_VERSION);
    return results;
}

static int parse_name(struct json_object *entry, const char *key, const char *const *names,
                      struct error *error)
{
    int r = units_parse_choice(json_get_string(entry, key) ?: "", names, error);
    return r < 0 ? error_wrap(error, r, "its %s", key) : r;
}

static int parse_count(struct json_object *entry, const char *key, struct error *error)
{
    struct json_object *value = json_get(entry, key);
    if (!json_object_is_type(value, json_type_int) || json_object_get_int(value) < 1)
        return error_set(error, EINVAL, "its %s is not a whole number over 0", key);
    return json_object_get_int(value);
}

static int parse_cell(struct json_object *entry, struct cell *out, struct error *error)
{
    int workload, context, concurrency, baseline = BASELINE_NONE;
    double rate = json_get(entry, "rate") ? metric_at(entry, "/rate") : 0;
    if ((workload = parse_name(entry, "workload", workload_names, error)) < 0 ||
        (context = parse_count(entry, "context", error)) < 0 ||
        (concurrency = parse_count(entry, "concurrency", error)) < 0 ||
        (json_get(entry, "baseline") &&
         (baseline = parse_name(entry, "baseline", baseline_names, error)) < 0))
        return -EINVAL;
    if (isnan(rate))
        return error_set(error, EINVAL, "its rate is not a number");
    *out = (struct cell){workload, context, concurrency, rate, baseline};
    return 0;
}

static int check(struct json_object *results, struct error *error)
{
    if (strcmp(string_at(results, "/format"), FORMAT) != 0)
        return error_set(error, EINVAL, "it is not a run that kvctl bench saved");
    if (metric_at(results, "/version") != FORMAT_VERSION)
        return error_set(error, EINVAL, "its version is not %d, which this kvctl reads",
                         FORMAT_VERSION);
    struct json_object *cells = json_get(results, "cells");
    if (!json_object_is_type(cells, json_type_array))
        return error_set(error, EINVAL, "it has no array of cells");
    for (size_t i = 0; i < json_length(cells); i++) {
        struct json_object *entry = results_at(results, i);
        if (parse_cell(entry, &(struct cell){0}, error) < 0)
            return error_wrap(error, -EINVAL, "cell %zu", i + 1);
        if (is_measured(entry) && isnan(metric_at(entry, OUTPUT_RATE)))
            return error_set(error, EINVAL, "cell %zu has no throughput", i + 1);
    }
    return 0;
}

int results_load(const struct cli *cli, const char *path, struct json_object **out)
{
    struct error error;
    CLEANUP(buf_free) struct buf text = {0};
    int status = input_read_json(cli, path, &text, out);
    if (status)
        return status;
    if (check(*out, &error) < 0)
        return output_fail(EXIT_FAILURE, "%s: %s", path, error.message);
    return 0;
}

struct json_object *results_at(struct json_object *results, size_t index)
{
    return json_object_array_get_idx(json_get(results, "cells"), index);
}

struct json_object *results_find(struct json_object *results, struct cell cell)
{
    struct json_object *entry;
    for (size_t i = 0; (entry = results_at(results, i)); i++)
        if (is_measured(entry) && cell_equal(results_cell(entry), cell))
            break;
    return entry;
}

struct json_object *results_add(struct json_object *results, struct cell cell)
{
    struct json_object *entry = json_object_new_object();
    put_string(entry, "workload", workload_names[cell.workload]);
    put_int(entry, "context", cell.context);
    put_int(entry, "concurrency", cell.concurrency);
    put_metric(entry, "rate", cell.rate > 0 ? cell.rate : NAN);
    put_string(entry, "baseline", baseline_names[cell.baseline]);
    json_object_array_add(json_get(results, "cells"), entry);
    return entry;
}

struct cell results_cell(struct json_object *entry)
{
    struct cell cell = {0};
    struct error error;
    parse_cell(entry, &cell, &error);
    return cell;
}

size_t results_count_measured(struct json_object *results)
{
    size_t n = 0;
    struct json_object *entry;
    for (size_t i = 0; (entry = results_at(results, i)); i++)
        n += is_measured(entry);
    return n;
}

struct json_object *results_counterpart(struct json_object *results, struct json_object *entry)
{
    struct cell cell = results_cell(entry);
    if (cell.baseline == BASELINE_NONE || !is_measured(entry))
        return NULL;
    cell.baseline = BASELINE_NONE;
    return results_find(results, cell);
}

char *results_caption(struct json_object *results)
{
    const char *model = string_at(results, "/model/name"), *slash = strrchr(model, '/');
    const char *gpu = string_at(results, "/machine/gpu/name");
    int n_threads = json_object_get_int(json_get(json_get(results, "daemon"), "threads"));
    struct buf text = {0};
    buf_printf(&text, "%s, %s weights, %s KV; %s (%s) on %s", slash && slash[1] ? slash + 1 : model,
               string_at(results, "/daemon/weights"), string_at(results, "/daemon/kv_type"),
               string_at(results, "/daemon/backend"), string_at(results, "/daemon/isa"),
               *gpu ? gpu : string_at(results, "/machine/cpu"));
    if (!*gpu && n_threads > 0)
        buf_printf(&text, ", %d thread%s", n_threads, plural(n_threads));
    return text.data;
}

static struct json_object *value_at(struct json_object *object, const char *pointer)
{
    struct json_object *value;
    return json_pointer_get(object, pointer, &value) == 0 ? value : NULL;
}

/* A file is untrusted: a value that is negative, or too large for an integer, reads as NAN. */
double metric_at(struct json_object *object, const char *pointer)
{
    struct json_object *value = value_at(object, pointer);
    double metric = json_is_number(value) ? json_object_get_double(value) : NAN;
    return metric >= 0 && metric < 0x1p53 ? metric : NAN;
}

const char *string_at(struct json_object *object, const char *pointer)
{
    struct json_object *value = value_at(object, pointer);
    return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "";
}

struct metric_text metric_text(double value)
{
    struct metric_text out = {"-"};
    if (isfinite(value))
        snprintf(out.text, sizeof out.text, "%.*f",
                 value > 0 ? (value < 99.95) + (value < 9.995) : 0, value);
    return out;
}

/* The value is rounded as it will be saved, so that `bench show` prints the same digits. */
struct json_object *new_metric(double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.9g", value);
    return isfinite(value) ? json_object_new_double_s(strtod(text, NULL), text) : NULL;
}

void put_metric(struct json_object *object, const char *key, double value)
{
    json_object_object_add(object, key, new_metric(value));
}

void put_int(struct json_object *object, const char *key, int64_t value)
{
    json_object_object_add(object, key, json_object_new_int64(value));
}

void put_string(struct json_object *object, const char *key, const char *value)
{
    json_object_object_add(object, key, value ? json_object_new_string(value) : NULL);
}

struct json_object *put_object(struct json_object *object, const char *key)
{
    struct json_object *member = json_object_new_object();
    json_object_object_add(object, key, member);
    return member;
}

struct json_object *put_array(struct json_object *object, const char *key)
{
    struct json_object *member = json_object_new_array();
    json_object_object_add(object, key, member);
    return member;
}
