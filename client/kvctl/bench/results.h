/*
 * A run's results, as the JSON that kvctl(1) describes, whether just measured or loaded from a
 * file. Tables, charts and comparisons use only this JSON, and read a missing metric as NAN. An
 * entry is one member of its `cells` array.
 */
#pragma once

#include <math.h>

#include "client/common/cli.h"
#include "client/kvctl/bench/cell.h"
#include "common/base/json.h"

#define OUTPUT_RATE "/throughput/output_tokens"

/* An object with only `format` and `version`. */
struct json_object *results_new(void);

/* Loads and validates a saved run. Returns an exit status. */
int results_load(const struct cli *cli, const char *path, struct json_object **out);

/* These return borrowed entries, or NULL past the end or for a cell that was not measured. */
struct json_object *results_at(struct json_object *results, size_t index);
struct json_object *results_find(struct json_object *results, struct cell cell);
struct json_object *results_add(struct json_object *results, struct cell cell);

struct cell results_cell(struct json_object *entry);

static inline bool is_measured(struct json_object *entry)
{
    return !json_get(entry, "skipped");
}

size_t results_count_measured(struct json_object *results);

/* For a measured baseline, the entry of the same cell without the baseline; otherwise NULL. */
struct json_object *results_counterpart(struct json_object *results, struct json_object *entry);

/* One line about the model, the daemon and the machine. The caller frees. */
char *results_caption(struct json_object *results);

/* Look-up by JSON pointer, such as "/first_token_ms/p50". A missing value gives NAN or "". */
double metric_at(struct json_object *object, const char *pointer);
const char *string_at(struct json_object *object, const char *pointer);

static inline double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : NAN;
}

/* About three significant digits, or "-" for NAN. Returned by value, for use in printf. */
struct metric_text {
    char text[24];
};
struct metric_text metric_text(double value);

/* NAN, like a NULL string, becomes null. */
struct json_object *new_metric(double value);
void put_metric(struct json_object *object, const char *key, double value);
void put_int(struct json_object *object, const char *key, int64_t value);
void put_string(struct json_object *object, const char *key, const char *value);
struct json_object *put_object(struct json_object *object, const char *key);
struct json_object *put_array(struct json_object *object, const char *key);
