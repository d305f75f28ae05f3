/* From a cell's trace to its figures. kvctl(1) defines each. */
#pragma once

#include "client/kvctl/bench/options.h"
#include "client/kvctl/bench/trace.h"
#include "common/base/json.h"

/* Adds them to the cell's entry in the results. `card_bytes` is subject_card_bytes. */
void figures_add(struct json_object *entry, const struct trace *trace,
                 const struct options *options, int64_t card_bytes);
