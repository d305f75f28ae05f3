/* Line charts of throughput and latency against load: a row per workload, a line per context. */
#pragma once

#include "client/kvctl/bench/svg.h"
#include "common/base/json.h"

/* How many loads, which are pairs of concurrency and rate, the run has measured. */
int curves_count_loads(struct json_object *results);

void curves_draw(struct svg *svg, struct json_object *results);
