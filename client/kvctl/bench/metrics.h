/* Computes a cell's metrics from its trace. kvctl(1) defines each metric. */
#pragma once

#include "client/kvctl/bench/options.h"
#include "client/kvctl/bench/trace.h"
#include "common/base/json.h"

/* Adds the metrics to the cell's entry in the results. `gpu_bytes` is from target_gpu_bytes. */
void metrics_add(struct json_object *entry, const struct trace *trace,
                 const struct options *options, int64_t gpu_bytes);
