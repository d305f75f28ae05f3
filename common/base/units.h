/* Parsing and formatting numbers, sizes, durations and choices, as typed on a command line. */
#pragma once

#include <stdint.h>

#include "common/base/error.h"

int units_parse_integer(const char *text, int64_t min, int64_t max, int64_t *out,
                        struct error *error);
int units_parse_number(const char *text, double min, double max, double *out, struct error *error);

/* "4096", "512M", "1.5GiB" (all powers of 1024), or "60%" of `whole`. */
int units_parse_size(const char *text, uint64_t whole, uint64_t *bytes, struct error *error);

/* "250ms", "30s", "5m", "2h" or "1d". A bare number is seconds. */
int units_parse_duration(const char *text, int64_t *ms, struct error *error);

/* The index of `text` among `names`, which end with NULL. The error lists them. */
int units_parse_choice(const char *text, const char *const *names, struct error *error);

/* Returned by value, so that `units_size(n).text` can be an argument of printf. */
struct size_text {
    char text[16];
};

/* "1.5 GiB" */
struct size_text units_size(uint64_t bytes);
