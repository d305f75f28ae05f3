/* Measures the cells that the options ask for, one after another. */
#pragma once

#include "client/kvctl/bench/options.h"
#include "common/base/json.h"

/*
 * Returns an exit status. Once the first cell starts, *results is set however the run ends, and
 * SIGHUP, SIGINT and SIGTERM are blocked: a pending one stops the run, so the results can be saved.
 */
int sweep_run(const struct cli *cli, const struct options *options, struct json_object **results);

/* Unblocks those signals. A pending one then kills kvctl. */
void sweep_release_signals(void);
