/* Runs one cell against the daemon, and records what happens. */
#pragma once

#include "client/kvctl/bench/options.h"
#include "client/kvctl/bench/subject.h"
#include "client/kvctl/bench/trace.h"

struct drive_config {
    const struct subject *subject;
    const struct options *options;
    const struct work *work;
    const char *title; /* for the line of progress */
    int interrupts;    /* If this becomes readable, the result is -EINTR. */
};

/* After a success the daemon has none of the cell's requests left. */
int drive_cell(const struct drive_config *config, struct trace *out, struct error *error);
