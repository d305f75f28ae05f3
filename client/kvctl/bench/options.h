/* The command line of kvctl bench, and the sweep of cells that it asks for. */
#pragma once

#include "client/common/cli.h"
#include "client/kvctl/bench/cell.h"

enum { REQUESTS_MAX = 1000 * 1000 };

extern const struct usage bench_usage;

/* Strings point into argv. */
struct options {
    enum action { ACTION_SHOW, ACTION_COMPARE, ACTION_RUN } action;
    const char *json_path, *svg_path; /* or NULL */

    const char *model;
    struct cell *cells; /* Each is followed by its baselines. */
    size_t n_cells;
    int64_t n_reply, seed, time_ms;
    int64_t n_requests, timeout_ms; /* or 0 */
    struct slo {
        int64_t first_token_ms, inter_token_ms, end_to_end_ms; /* or 0 */
    } slo;
    bool keeps_samples;
};

/* Returns an exit status. */
int options_read(const struct cli *cli, struct options *out);
void options_free(struct options *options);
