/* A pull's progress on stderr: a bar on a terminal, and otherwise one line per file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/macros.h"

struct progress {
    enum { PROGRESS_QUIET, PROGRESS_LINES, PROGRESS_BAR } style;
    bool colour;
    int n_columns_drawn; /* of the line that the cursor is on */

    const char *name;
    uint64_t size, done;
    /* The rate is measured from here, so that resumed bytes do not count towards it. */
    uint64_t sampled;
    int64_t sampled_ns;
    double bytes_per_s, window_s; /* a moving average, and its window in seconds */
};

struct progress progress_make(bool quiet);

/* Starts a file, which has `done` bytes already. `name` is borrowed until progress_end. */
void progress_begin(struct progress *progress, const char *name, uint64_t size, uint64_t done);
void progress_update(struct progress *progress, uint64_t done);
void progress_end(struct progress *progress);

/* A line of its own, above the bar. */
void progress_note(struct progress *progress, const char *format, ...) PRINTF(2, 3);
