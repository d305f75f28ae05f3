/* The load generator: runs one cell against the daemon, and records a trace. */
#pragma once

#include "client/kvctl/bench/options.h"
#include "client/kvctl/bench/target.h"
#include "client/kvctl/bench/trace.h"

struct loadgen_config {
    const struct target *target;
    const struct options *options;
    const struct work *work;
    const char *title; /* for the progress line */
    int interrupts;    /* If this becomes readable, the result is -EINTR. */
};

/* On success, none of the cell's requests is left in the daemon. */
int loadgen_run(const struct loadgen_config *config, struct trace *out, struct error *error);
