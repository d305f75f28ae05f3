/* Measures the cells that the options ask for, one after another. */
#pragma once

#include "client/kvctl/bench/options.h"
#include "common/base/json.h"

/*
 * Returns an exit status. Once cells have begun, *results is set however the run ends. From then on
 * the signals that would end kvctl are blocked, and one that is pending ends the run instead.
 */
int sweep_run(const struct cli *cli, const struct options *options, struct json_object **results);

/* Unblocks them, and so ends kvctl if one came. */
void sweep_release_signals(void);
