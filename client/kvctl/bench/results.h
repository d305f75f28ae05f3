/*
 * A run's results are the JSON that kvctl(1) describes, whether just measured or read from a file.
 * Tables, charts and comparisons are made from that alone, and take a missing figure for NAN.
 */
#pragma once

#include <math.h>

#include "client/common/cli.h"
#include "client/kvctl/bench/cell.h"
#include "common/base/json.h"

#define OUTPUT_RATE "/throughput/output_tokens"

/* Without cells, or anything about them. */
struct json_object *results_new(void);

/* Checks that every entry names a cell. Returns an exit status. */
int results_load(const struct cli *cli, const char *path, struct json_object **out);

/* Entries are borrowed. The first gives NULL past the end, and the second if it was not measured.
 */
struct json_object *results_at(struct json_object *results, size_t index);
struct json_object *results_find(struct json_object *results, struct cell cell);
struct json_object *results_add(struct json_object *results, struct cell cell);

struct cell results_cell(struct json_object *entry);

static inline bool is_measured(struct json_object *entry)
{
    return !json_get(entry, "skipped");
}

size_t results_count_measured(struct json_object *results);

/* For a baseline that was measured, the entry that has its technique; otherwise NULL. */
struct json_object *results_counterpart(struct json_object *results, struct json_object *entry);

/* One line about the model, the daemon and the machine. The caller frees. */
char *results_caption(struct json_object *results);

/* By JSON pointer, such as "/first_token_ms/p50". Without one they give NAN, and "". */
double figure_at(struct json_object *object, const char *pointer);
const char *string_at(struct json_object *object, const char *pointer);

static inline double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : NAN;
}

/* With three digits or so, or "-" for NAN. A value, so that its text can go to printf. */
struct figure_text {
    char text[24];
};
struct figure_text figure_text(double value);

/* NAN, like a NULL string, becomes null. */
struct json_object *new_figure(double value);
void put_figure(struct json_object *object, const char *key, double value);
void put_int(struct json_object *object, const char *key, int64_t value);
void put_string(struct json_object *object, const char *key, const char *value);
struct json_object *put_object(struct json_object *object, const char *key);
struct json_object *put_array(struct json_object *object, const char *key);
